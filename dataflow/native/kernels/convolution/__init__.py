"""Convolution and pooling, with the channels as the last axis so that vectors run along them.

`lowering` picks a method for each node: `depthwise` where channels do not mix, `winograd` for deep
3x3 filters, and otherwise `direct`. The last two walk an image in `bands` and multiply in `tiles`.
"""
