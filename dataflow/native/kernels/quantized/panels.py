"""The right side of a product of bytes, packed into panels of columns.

A panel is made of int32 words. It starts with `HEADER` lines of the method's panel width. Then
comes a line for each group of four codes along the depth, with a word for each column. Those lines
are narrower in a matrix's last panel if it needs fewer vectors.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.byte_products import dot_halves, split_bytes
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.quantized.methods import GROUP, Method
from dataflow.native.kernels.tensor.bits import Elements, seen_as
from tensor_map.dtypes import INT8, INT16, INT32, UINT8
from tensor_map.sizes.dimensions import ceiling_divide

#: The header's lines. A column's total is the sum of its codes, each less the zero point.
ZERO_POINT, TOTAL, EXCESS, HEADER = 0, 1, 2, 3


class BytePanels(NamedTuple):
    """The sizes of `matrices` packed matrices.

    Their depth is made of `runs` runs of `run` codes. Zeros fill each run's last group.
    """

    method: Method
    matrices: int
    runs: int
    run: int
    columns: int
    last_vectors: int

    @staticmethod
    def of(
        method: Method, matrices: int, runs: int, run: int, columns: int, fixed: bool
    ) -> BytePanels:
        """Unless the count of columns is `fixed`, it must not choose a kernel's variant."""
        vectors = method.tile_vectors(host())
        if fixed:
            vectors = (ceiling_divide(columns, host().lanes(INT32)) - 1) % vectors + 1
        return BytePanels(method, matrices, runs, run, columns, vectors)

    @property
    def groups(self) -> int:
        return self.runs * ceiling_divide(self.run, GROUP)

    @property
    def matrix_words(self) -> int:
        width = self.method.panel_width(host())
        count = ceiling_divide(self.columns, width)
        unused = width - self.last_vectors * host().lanes(INT32)
        return count * (HEADER + self.groups) * width - self.groups * unused

    def packing_call(
        self,
        codes: Elements,
        zero_points: Elements,
        zero_step: int,
        zero_matrix_step: int,
        out: Elements,
    ) -> Call:
        """`codes` is [matrices, depth, columns]. The steps lead from zero point to zero point."""
        return pack_byte_panels(
            codes=seen_as(codes, UINT8),
            zero_points=seen_as(zero_points, UINT8),
            out=out,
            zero_step=zero_step,
            zero_matrix_step=zero_matrix_step,
            flip=128 if codes.dtype == UINT8 else 0,
            matrices=self.matrices,
            matrix_words=self.matrix_words,
            runs=self.runs,
            run=self.run,
            columns=self.columns,
            last_vectors=self.last_vectors,
            method=self.method,
            work=16 * self.matrices * self.matrix_words,
        )


@kernel
def pack_byte_panels(
    k: Builder,
    codes: Annotated[In, UINT8],
    zero_points: Annotated[In, UINT8],
    out: Annotated[Out, INT32],
    zero_step: Int,
    zero_matrix_step: Int,
    flip: Int,
    matrices: Int,
    matrix_words: Int,
    runs: Int,
    run: Int,
    columns: Int,
    last_vectors: Int,
    *,
    method: Method,
) -> None:
    """Packs matrices. Inverting the bits of `flip` makes a code or a zero point signed."""
    lanes, width = k.target.lanes(INT32), method.panel_width(k.target)
    run_groups, panels = ceiling_divide(run, GROUP), ceiling_divide(columns, width)
    sign, zeros = flip.astype(UINT8), k.constant(0, INT32, lanes)
    tail, ones = k.local(UINT8, GROUP * lanes), k.constant(1, INT16, 2 * lanes)
    # For `PAIRED`, a word's even bytes are its group's first two codes.
    places = (0, 2, 1, 3) if method is Method.PAIRED else (0, 1, 2, 3)

    def load_group(source: Pointer, depth: Value, count: Value) -> Value:
        """A word for each of `count` columns, from `depth` rows, with zeros past either."""
        address, step = k.variable(source.address), k.variable(columns)
        with k.when((depth < GROUP) | (count < lanes)):
            tail.store(sign.splat(GROUP * lanes))
            with k.loop(depth.at_most(GROUP)) as row:
                k.copy(tail + row * lanes, source + row * columns, count.at_least(0).at_most(lanes))
            address.value = tail.address
            step.value = k.constant(lanes)
        words = zeros
        for position, place in enumerate(places):
            given = (Pointer.at(address.value, UINT8) + step.value * position).load(lanes)
            words |= (given ^ sign).astype(INT32) << 8 * place
        return words

    with k.loop(*k.share(matrices * panels)) as index:
        matrix, number = index // panels, index % panels
        panel = out + (matrix * matrix_words + number * (HEADER + runs * run_groups) * width)
        totals, excesses = panel + TOTAL * width, panel + EXCESS * width
        line_width, first = (
            (number == panels - 1).where(last_vectors * lanes, width),
            number * width,
        )
        with k.loop(0, HEADER * width, lanes) as word:
            (panel + word).store(zeros)
        with k.loop(runs) as which, k.loop(run_groups) as group:
            source = codes + (((matrix * runs + which) * run + group * GROUP) * columns + first)
            line = panel + (HEADER * width + (which * run_groups + group) * line_width)
            with k.loop(0, line_width, lanes) as column:
                words = load_group(source + column, run - group * GROUP, columns - first - column)
                (line + column).store(words)
                even, odd = split_bytes(words, signed=True)
                _increase(totals + column, dot_halves(k.target, even + odd, ones))
                if method is Method.PAIRED:
                    _increase(excesses + column, dot_halves(k.target, even, odd))
        with k.loop((columns - first).at_most(width)) as column:
            given = zero_points[matrix * zero_matrix_step + (first + column) * zero_step]
            zero = (given ^ sign).astype(INT8).astype(INT32)
            panel[ZERO_POINT * width + column] = zero
            totals[column] -= zero * (runs * run).astype(INT32)


def _increase(total: Pointer, amount: Value) -> None:
    total.store(total.load(amount.lanes) + amount)
