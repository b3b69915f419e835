"""onnxruntime's MoE and QMoE: each token goes through the few networks that a router picks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nodes.microsoft.block_products import SCALE_TYPES, check_block_size, unpack_codes
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.input_types import taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.dtypes import FLOAT32, UINT8, Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import assume_at_least
from tensor_map.sizes.dimensions import Size, ceiling_divide, is_number, product_of
from tensor_map.sizes.specs import TensorSpec


class ExpertLayer(NamedTuple):
    """One layer of every expert, as specs, arrays or entries. Weights are [expert, out, in].

    With `bits`, they are codes of that size, and stand for `(code - zero point) * scale`.
    """

    weights: Any
    bias: Any = None
    bits: int = 0
    scales: Any = None
    zero_points: Any = None


class ExpertInputs(NamedTuple):
    x: Any
    router: Any  # logits, [token, expert]
    first: ExpertLayer
    second: ExpertLayer
    shares: Any = None  # the weight of each expert for each token, if not from the logits


@implements("MoE", domain=MICROSOFT_DOMAIN)
class MixtureOfExperts(Node):
    """Sums `share * second(activation(first(x)))` over the `k` experts with the highest logits.

    Of equal logits, the last is the highest. A gated activation takes twice as many features as it
    gives: gates and values in turn if `swiglu_fusion` is 1, and first all the gates if it is 2.
    """

    #: The inputs that onnxruntime's CPU refuses too, by position.
    refused_inputs: ClassVar[dict[int, str]] = {6: "fc3_experts_weights", 7: "fc3_experts_bias"}

    k: int = 1
    normalize_routing_weights: bool = False
    activation_type: Literal["relu", "gelu", "silu", "identity", "swiglu", "geglu"] = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: Literal[0, 1, 2] = 0
    swiglu_limit: float = math.inf
    swiglu_limit_after_activation: Literal[0] = 0
    use_sparse_mixer: Literal[0] = 0  # onnxruntime's CPU ignores it, and so routes otherwise

    input_rules = taking(
        input=SCALE_TYPES,
        **dict.fromkeys(("router_probs", "fc1_experts_weights", "fc1_experts_bias"), "input"),
        **dict.fromkeys(("fc2_experts_weights", "fc2_experts_bias"), "input"),
    )

    def prepare(self) -> None:
        if self.k < 1:
            raise ModelError(f"k is {self.k}; expected 1 or more")
        if self.is_gated and not self.swiglu_fusion:
            raise ModelError(f"{self.activation_type} needs a swiglu_fusion of 1 or 2")
        for position, name in enumerate(self.inputs):
            if name and position > max(self.refused_inputs):
                raise ModelError(f"input {position} is not supported")
            if name and position in self.refused_inputs:
                raise ModelError(f"input {self.refused_inputs[position]} is not supported")
        x, router, first, second, _ = self.sorted_inputs(*self.inputs)
        for layer in (first, second):
            if not (x and router and layer.weights) or (layer.bits and not layer.scales):
                raise ModelError("the input, the router, both weights and any scales are required")

    @property
    def is_gated(self) -> bool:
        return self.activation_type in ("swiglu", "geglu")

    def normalizes(self, given: ExpertInputs) -> bool:
        """Whether the shares of a token's chosen experts are scaled to a sum of one."""
        return self.normalize_routing_weights

    def sorted_inputs(self, *inputs: Any) -> ExpertInputs:
        x, router, first, first_bias, second, second_bias = (*inputs, *[None] * 6)[:6]
        return ExpertInputs(
            x, router, ExpertLayer(first, first_bias), ExpertLayer(second, second_bias)
        )

    def determine_output_shape(self, *specs: TensorSpec | None) -> TensorSpec:
        x, router, first, second, shares = self.sorted_inputs(*specs)
        require_rank(x, "the input", 2, 3)
        require_rank(first.weights, "fc1_experts_weights", 3)
        (experts, made, _), hidden = first.weights.shape, x.shape[-1]
        inner = made // 2 if self.is_gated else made
        self._check_layer(first, "fc1", (experts, inner * (1 + self.is_gated), hidden))
        self._check_layer(second, "fc2", (experts, hidden, inner))
        for spec, name in ((router, "router_probs"), (shares, "router_weights")):
            require_shape(spec, name, (product_of(x.shape[:-1]), experts))
        if not assume_at_least(experts, self.k):
            raise ShapeError(f"k is {self.k}, but there are only {experts} experts")
        result: TensorSpec = x.without_value()
        return result

    def _check_layer(self, layer: ExpertLayer, name: str, shape: tuple[Size, Size, Size]) -> None:
        require_shape(layer.weights, f"{name}_experts_weights", shape)
        require_shape(layer.bias, f"{name}_experts_bias", shape[:2])

    @in_float32
    def bind(self, *arrays: Any, out: Array) -> Step:
        given = self.sorted_inputs(*arrays)
        rows, results = (one.reshape(len(given.router), one.shape[-1]) for one in (given.x, out))

        def through(layer: ExpertLayer, expert: int, x: Array) -> Array:
            y: Array = x @ self.matrix(layer, expert).T
            return y if layer.bias is None else y + layer.bias[expert]

        def step() -> None:
            chosen, shares = self._route(given)
            results[...] = 0
            for expert in np.unique(chosen):
                tokens, ranks = np.nonzero(chosen == expert)
                inner = self._activated(through(given.first, expert, rows[tokens]))
                results[tokens] += (
                    through(given.second, expert, inner) * shares[tokens, ranks, None]
                )

        return step

    def matrix(self, layer: ExpertLayer, expert: int) -> Array:
        """One expert's weights, as floats."""
        weights: Array = layer.weights[expert]
        return weights

    def _route(self, given: ExpertInputs) -> tuple[Array, Array]:
        """Each token's experts, and their shares."""
        chosen = np.argsort(given.router, 1, kind="stable")[:, -self.k :]
        shares = given.shares
        if shares is None:
            shares = np.exp(given.router - given.router.max(1, keepdims=True))
            shares /= shares.sum(1, keepdims=True)
        shares = np.take_along_axis(shares, chosen, 1)
        if self.normalizes(given):
            total = shares.sum(1, keepdims=True)
            shares /= np.where(total == 0, 1, total)
        return chosen, shares

    def _activated(self, x: Array) -> Array:
        if not self.is_gated:
            return _PLAIN_ACTIVATIONS[self.activation_type](x)
        gates, values = (x[:, ::2], x[:, 1::2]) if self.swiglu_fusion == 1 else np.split(x, 2, 1)
        if self.activation_type == "geglu":
            return _gelu(gates) * values
        limit = self.swiglu_limit
        gates, values = np.minimum(gates, limit), values.clip(-limit, limit)
        return np.asarray(_silu(gates, self.activation_alpha) * (values + self.activation_beta))


@implements("QMoE", domain=MICROSOFT_DOMAIN)
class QuantizedExperts(MixtureOfExperts):
    """Each run of `block_size` weights in a row has a scale, or without that, each row has.

    `accuracy_level` 4 allows a kernel to round activations to 8 bits. The NumPy step never does.
    """

    refused_inputs: ClassVar[dict[int, str]] = {
        **{8: "fc3_experts_weights", 9: "fc3_scales", 10: "fc3_experts_bias"},
        **{13: "fc3_zero_points", 15: "fc1_global_scale", 16: "fc2_global_scale"},
    }

    expert_weight_bits: Literal[2, 4, 8] = 4
    fc1_expert_weight_bits: Literal[2, 4, 8] | None = None
    fc2_expert_weight_bits: Literal[2, 4, 8] | None = None
    fc3_expert_weight_bits: int | None = None
    block_size: int = 0
    accuracy_level: int = 0
    quant_type: Literal["int"] = "int"
    weights_prepacked: Literal[-1, 0] = -1

    input_rules = taking(
        input=SCALE_TYPES,
        router_probs="input",
        fc1_experts_weights=[UINT8],
        fc1_scales=SCALE_TYPES,
        fc1_experts_bias="input",
        fc2_experts_weights=[UINT8],
        fc2_scales=SCALE_TYPES,
        fc2_experts_bias="input",
        fc3_experts_weights=[UINT8],
        fc3_scales=SCALE_TYPES,
        fc3_experts_bias="input",
        fc1_zero_points=[UINT8],
        fc2_zero_points=[UINT8],
        fc3_zero_points=[UINT8],
        router_weights="input",
    )

    def prepare(self) -> None:
        super().prepare()
        if self.block_size:
            check_block_size(self.block_size)

    def normalizes(self, given: ExpertInputs) -> bool:
        """As in onnxruntime, shares that come from the logits always are."""
        return self.normalize_routing_weights or given.shares is None

    def sorted_inputs(self, *inputs: Any) -> ExpertInputs:
        given = (*inputs, *[None] * 15)

        def layer(start: int, zero_points: int, bits: int | None) -> ExpertLayer:
            weights, scales, bias = given[start : start + 3]
            return ExpertLayer(
                weights, bias, bits or self.expert_weight_bits, scales, given[zero_points]
            )

        first = layer(2, 11, self.fc1_expert_weight_bits)
        return ExpertInputs(
            given[0], given[1], first, layer(5, 12, self.fc2_expert_weight_bits), given[14]
        )

    def _check_layer(self, layer: ExpertLayer, name: str, shape: tuple[Size, Size, Size]) -> None:
        (experts, rows, depth), per_byte = shape, 8 // layer.bits
        unit = self.block_size or per_byte
        if is_number(depth) and depth % unit:
            raise ShapeError(f"{name} takes {depth} features; expected a multiple of {unit}")
        super()._check_layer(layer, name, (experts, rows, depth // per_byte))
        scales = (experts, rows, depth // unit) if self.block_size else (experts, rows)
        require_shape(layer.scales, f"{name}_scales", scales)
        zeros = (*scales[:-1], ceiling_divide(scales[-1], per_byte))
        require_shape(layer.zero_points, f"{name}_zero_points", zeros)

    def matrix(self, layer: ExpertLayer, expert: int) -> Array:
        codes = unpack_codes(layer.weights[expert], layer.bits).astype(FLOAT32)
        if not codes.size:
            return codes
        scales = layer.scales[expert].reshape(len(codes), -1, 1)
        zeros: Any = 1 << layer.bits - 1
        if layer.zero_points is not None:
            zeros = zeros_like_scales(layer.zero_points[expert], layer.scales[expert], layer.bits)
            zeros = zeros.reshape(scales.shape)
        by_block = codes.reshape(*scales.shape[:2], -1)
        return np.asarray((by_block - zeros) * scales).reshape(codes.shape)


def zeros_like_scales(zero_points: Array, scales: Array, bits: int) -> Array:
    """The zero points as floats, from codes that are packed along the last axis."""
    return unpack_codes(zero_points, bits)[..., : scales.shape[-1]].astype(FLOAT32)


def _silu(x: Array, slope: float = 1) -> Array:
    return np.asarray(x / (1 + np.exp(-slope * x)))


def _gelu(x: Array) -> Array:
    """In the form with tanh."""
    return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


_PLAIN_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu,
    "silu": _silu,
    "identity": lambda x: x,
}
