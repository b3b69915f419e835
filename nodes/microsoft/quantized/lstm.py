"""DynamicQuantizeLSTM, as a Scan: the state is quantised anew before each step's product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nodes.microsoft.quantized.integer_products import dynamically_quantized, real_product
from nodes.microsoft.quantized.linear_codes import SCALES
from nodes.nn.gate_functions import GateFunction
from nodes.nn.recurrent import LSTM
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import BYTES, taking
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import FLOAT32, INT32, INT64, dtype_code
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import TensorSpec

_ZERO, _ONE = np.float32(0), np.float32(1)
_UNKNOWN = TensorSpec(FLOAT32, ())  # a body's nodes need only the names of its inputs


@implements("DynamicQuantizeLSTM", domain=MICROSOFT_DOMAIN)
class DynamicQuantizeLSTM(Composite):
    """LSTM, with W and R transposed and quantised for each direction, or each of its columns."""

    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    activations: tuple[str, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    input_forget: bool = False

    input_rules = taking(
        x=SCALES,
        w=BYTES,
        r=BYTES,
        b="x",
        sequence_lens=(INT32,),
        initial_h="x",
        initial_c="x",
        p="x",
        w_scale="x",
        w_zero_point="w",
        r_scale="x",
        r_zero_point="r",
    )

    def prepare(self) -> None:
        if len(self.inputs) != len(self.input_rules) or not all(self.inputs[:3] + self.inputs[8:]):
            raise ModelError("it needs X, and W and R with their scales and zero points")
        self.in_floats = LSTM("LSTM", self.inputs[:8], self.outputs, self.attributes)

    def define(self, graph: Definition, *inputs: Any) -> tuple[Operand, ...]:
        x, w, r, b, lengths, initial_h, initial_c, peepholes, *parameters = inputs
        require_rank(w, "W", 3)
        require_rank(r, "R", 3)
        matrices = [TensorSpec(FLOAT32, (one.shape[0], *one.shape[:0:-1])) for one in (w, r)]
        state = self.in_floats.determine_output_shape(x, *matrices, *inputs[3:8])[1]
        batch = graph.add("Shape", x, start=1, end=2)
        zeros = graph.add(
            "ConstantOfShape", graph.add("Concat", batch, [int(state.shape[2])], axis=0)
        )
        is_running = [] if lengths is None else [_is_running(graph, x, lengths)]
        codes, results = dynamically_quantized(graph, x), []
        for index, is_backward in enumerate(self.in_floats.backwards):

            def own(whole: Operand, index: int = index) -> str:
                return graph.add("Gather", whole, np.int64(index))

            bias = b and graph.add("Add", *graph.add_several(2, "Split", own(b), num_outputs=2))
            weights = own(w), own(parameters[0]), own(parameters[1])
            projected = real_product(graph, codes, weights, bias)
            states = [zeros if one is None else own(one) for one in (initial_h, initial_c)]
            captured = [own(one) for one in (r, *parameters[2:], peepholes) if one is not None]
            scanned = [projected, *is_running]
            *finals, y = graph.add_several(
                3,
                "Scan",
                *states,
                *scanned,
                body=self._cell(index, bool(is_running), peepholes is not None),
                num_scan_inputs=len(scanned),
                scan_input_directions=(int(is_backward),) * len(scanned),
                scan_output_directions=(int(is_backward),),
            )
            scan = graph.nodes[-1]
            assert isinstance(scan, SubgraphNode)
            graph.nodes[-1] = scan.capturing(captured)
            if lengths is not None:  # an empty sequence ends with zeros
                has_run = graph.add("Greater", graph.add("Unsqueeze", lengths, [1]), np.int32(0))
                finals = [graph.add("Where", has_run, one, _ZERO) for one in finals]
            results.append((y, *finals))
        return tuple(
            graph.add("Concat", *(graph.add("Unsqueeze", one, [axis]) for one in parts), axis=axis)
            for axis, parts in zip((1, 0, 0), zip(*results, strict=True), strict=True)
        )

    def _cell(self, direction: int, has_lengths: bool, has_peepholes: bool) -> Subgraph:
        """From h, c, the projected input, perhaps which sequences still run, R and perhaps P."""
        body = Definition("cell")
        gate, activate, squash = self.in_floats.functions[direction]
        h, c, projected = (body.new_input(_UNKNOWN) for _ in range(3))
        is_running = body.new_input(_UNKNOWN) if has_lengths else None
        r, scale, zero_point = (body.new_input(_UNKNOWN) for _ in range(3))
        peepholes: Sequence[str | None] = [None] * 3
        if has_peepholes:
            peepholes = body.add_several(3, "Split", body.new_input(_UNKNOWN), num_outputs=3)
        sums = real_product(body, dynamically_quantized(body, h), (r, scale, zero_point), projected)
        enter, leave, forget, candidate = body.add_several(4, "Split", sums, axis=1, num_outputs=4)

        def opened(value: str, peephole: str | None, state: Operand) -> str:
            if peephole is not None:
                value = body.add("Add", value, body.add("Mul", peephole, state))
            return _apply(body, gate, value)

        enter = opened(enter, peepholes[0], c)
        forget = (
            body.add("Sub", _ONE, enter) if self.input_forget else opened(forget, peepholes[2], c)
        )
        news = body.add("Mul", enter, _apply(body, activate, candidate))
        new_c = body.add("Add", body.add("Mul", forget, c), news)
        new_h = body.add("Mul", opened(leave, peepholes[1], new_c), _apply(body, squash, new_c))
        outputs = [new_h, new_c, body.add("Identity", new_h)]
        if is_running is not None:
            ended: list[Operand] = [h, c, _ZERO]
            pairs = zip(outputs, ended, strict=True)
            outputs = [body.add("Where", is_running, new, old) for new, old in pairs]
        return self._graph(body, outputs)


def _is_running(graph: Definition, x: TensorSpec, lengths: TensorSpec) -> str:
    """[steps, batch, 1]"""
    steps = graph.add("Gather", graph.add("Shape", x), np.int64(0))
    times = graph.add("Unsqueeze", graph.add("Range", np.int64(0), steps, np.int64(1)), [1, 2])
    ends = graph.add("Unsqueeze", graph.add("Cast", lengths, to=dtype_code(INT64)), [1])
    return graph.add("Less", times, ends)


def _apply(body: Definition, function: GateFunction, x: str) -> str:
    if function.clip is not None:
        x = body.add("Clip", x, np.float32(-function.clip), np.float32(function.clip))
    numbers = [np.float32(number) for number in function.parameters]
    if function.name == "Affine":
        return body.add("Add", body.add("Mul", x, numbers[0]), numbers[1])
    if function.name == "ScaledTanh":
        return body.add("Mul", body.add("Tanh", body.add("Mul", x, numbers[1])), numbers[0])
    attributes = dict(zip(("alpha", "beta"), function.parameters, strict=False))
    return body.add(function.name, x, **attributes)
