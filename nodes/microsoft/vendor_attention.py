"""The node in which onnxruntime's attention operators end. No model holds it."""

from __future__ import annotations

from nodes.nn.attention import Attention
from tensor_map.errors import ShapeError
from tensor_map.sizes.dimensions import Shape, is_number, maximum


class VendorAttention(Attention):
    """The standard's Attention, but a short mask is an error, and the last query sees all keys."""

    def check_mask(self, mask: Shape, scores: Shape) -> None:
        super().check_mask(mask, scores)
        columns, keys = mask[-1], scores[-1]
        if is_number(columns) and is_number(keys) and columns not in (keys, 1):
            raise ShapeError(
                f"the mask or attention_bias covers {columns} keys, but past and new make {keys}"
            )

    def keys_covered(self, mask: tuple[int, ...], total: int) -> int:
        return total

    def last_position(self, queries: int, past: int, total: int) -> int:
        """So a decoding step may join its cache to its keys before this node."""
        in_order = super().last_position(queries, past, total)
        return maximum(in_order, total - 1) if self.is_causal else in_order
