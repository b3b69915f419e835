"""The gates around linear attention and mixtures of experts."""

from __future__ import annotations

from typing import Literal

from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_least_rank, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from nodes.support.partial_specs import require_shape
from tensor_map.dtypes import FLOAT32, DType, dtype_code
from tensor_map.errors import ShapeError
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec


@implements("LinearAttentionGate", domain=MICROSOFT_DOMAIN)
class LinearAttentionGate(Composite):
    """LinearAttention's decay, `decay_scale * softplus(a + dt_bias)`, and beta, `sigmoid(b)`."""

    input_rules = taking(a=FLOATS, dt_bias=[FLOAT32], decay_scale=[FLOAT32], b="a")

    def define(
        self,
        graph: Definition,
        a: TensorSpec,
        dt_bias: TensorSpec,
        decay_scale: TensorSpec,
        b: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        require_least_rank(a, "a", 1)
        require_shape(dt_bias, "dt_bias", a.shape[-1:])
        require_shape(decay_scale, "decay_scale", a.shape[-1:])
        require_shape(b, "b", a.shape)
        rate = graph.add("Softplus", graph.add("Add", _cast(graph, a, FLOAT32), dt_bias))
        decay = _cast(graph, graph.add("Mul", rate, decay_scale), a.dtype)
        return decay, b and graph.add("Sigmoid", b)


@implements("GatedRMSNorm", domain=MICROSOFT_DOMAIN)
class GatedRMSNorm(Composite):
    """Normalises each run of as many features as `scale` has, and multiplies by the gate."""

    activation: Literal["silu", "swish", "sigmoid"] = "silu"
    epsilon: float = 1e-5

    input_rules = taking(X=FLOATS, scale="X", gate="X")

    def define(
        self, graph: Definition, x: TensorSpec, scale: TensorSpec, gate: TensorSpec
    ) -> Operand:
        require_least_rank(x, "X", 1)
        require_rank(scale, "scale", 1)
        require_shape(gate, "gate", x.shape)
        features, size = x.shape[-1], scale.shape[0]
        if is_number(features) and is_number(size) and (not size or features % size):
            raise ShapeError(f"{features} features cannot be split into heads of {size}")
        head = graph.add("Shape", scale)
        heads = graph.add("Div", graph.add("Shape", x, start=-1), head)
        by_head = graph.add("Concat", graph.add("Shape", x, end=-1), heads, head, axis=0)
        wide, wide_scale, wide_gate = (_cast(graph, one, FLOAT32) for one in (x, scale, gate))
        rows = graph.add("Reshape", wide, by_head, allowzero=1)
        normal = graph.add("RMSNormalization", rows, wide_scale, epsilon=self.epsilon)
        opening = graph.add("Sigmoid", wide_gate)
        if self.activation != "sigmoid":
            opening = graph.add("Mul", wide_gate, opening)
        flat = graph.add("Reshape", normal, graph.add("Shape", x), allowzero=1)
        return _cast(graph, graph.add("Mul", flat, opening), x.dtype)


@implements("GatedAdd", domain=MICROSOFT_DOMAIN)
class GatedAdd(Composite):
    """`x + y * gate`, with one gate for each row."""

    input_rules = taking(X=FLOATS, Y="X", gate="X")

    def define(self, graph: Definition, x: TensorSpec, y: TensorSpec, gate: TensorSpec) -> Operand:
        require_shape(y, "Y", x.shape)
        require_shape(gate, "gate", (*x.shape[:-1], 1))
        return graph.add("Add", x, graph.add("Mul", y, gate))


def _cast(graph: Definition, x: Operand, dtype: DType) -> str:
    return graph.add("Cast", x, to=dtype_code(dtype))
