"""Convolution and pooling, with the channels as the last axis so that vectors run along them.

`lowering` picks a method for each node: `depthwise` where channels do not mix, `winograd` where
that saves products, and otherwise `direct`. The last two walk an image in `bands` and multiply in
`tiles`. Tables follow from the weights alone: the sizes of an image are arguments.

Few filters would not fill a vector, and computed weights cannot be packed. Those take `planes`,
where vectors run along a row of pixels.
"""
