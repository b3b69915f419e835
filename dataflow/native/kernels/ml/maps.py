"""ZipMap."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from llvmlite import ir

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import In, Int
from dataflow.native.codegen.values import WORD, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.kernels.objects import (
    ObjectsIn,
    ObjectsOut,
    as_objects,
    fail_if_raised,
    object_at,
    release_objects,
)
from nodes.ml.maps import ZipMap
from tensor_map.dtypes import FLOAT64, INT32, INT64, Array, DType
from tensor_map.memory.entries import Entry


def _new_float(k: Builder, number: Value) -> Value:
    wide = number.astype(FLOAT64).raw
    kind = ir.PointerType(ir.FunctionType(WORD, [wide.type]))
    function = k.emit.inttoptr(k.address_of_python("PyFloat_FromDouble").raw, kind)
    return Value(k.emit, k.emit.call(function, [wide]), INT64)


@python_kernel
def zip_rows(
    k: Builder,
    x: In,
    rows: Int,
    width: Int,
    keys: ObjectsIn,
    columns: Annotated[In, INT64],
    count: Int,
    blank: ObjectsIn,
    out: ObjectsOut,
    *,
    dtype: DType,
) -> None:
    """out[0] = [{keys[n]: x[row, columns[n]] for each n} for each row].

    `blank` is a dict with those keys, which is copied so that no dict has to grow.
    """
    maps = k.call_python("PyList_New", rows)
    fail_if_raised(k, maps == 0)
    with k.loop(rows) as row:
        one = k.call_python("PyDict_Copy", object_at(blank))
        fail_if_raised(k, one == 0, maps)
        k.call_python("PyList_SetItem", maps, row, one)  # which takes over the reference
        with k.loop(count) as which:
            score = _new_float(k, x[row * width + columns[which]])
            fail_if_raised(k, score == 0, maps)
            status = k.call_python("PyDict_SetItem", one, object_at(keys, which), score)
            release_objects(k, score)
            fail_if_raised(k, status.astype(INT32) != 0, maps)
    replaced, out.view(INT64)[0] = object_at(out), maps
    release_objects(k, replaced)


def _tables_of(node: ZipMap) -> tuple[Array, Array, Array]:
    keys = [key for key, _ in node.columns]
    columns = np.array([column for _, column in node.columns], INT64)
    return as_objects(*keys), columns, as_objects(dict.fromkeys(keys))


@lowers(ZipMap, takes_objects=True)
def lower_zip_map(node: ZipMap, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    keys, columns, blank = context.weights.derived(node, "tables", lambda: _tables_of(node))
    return zip_rows(
        x=x,
        rows=x.shape[0] if x.rank == 2 else 1,
        width=x.shape[-1],
        keys=keys,
        columns=columns,
        count=len(keys),
        blank=blank,
        out=context.out,
        dtype=x.dtype,
    )
