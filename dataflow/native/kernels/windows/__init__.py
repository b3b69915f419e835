"""Convolution and pooling, with the channels as the last axis so that vectors run along them.

`tiles` computes a few pixels in registers, `bands` walks an image in pieces that fit the cache,
and `lowering` turns nodes into their calls.
"""
