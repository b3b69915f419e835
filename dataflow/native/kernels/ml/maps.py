"""ZipMap and DictVectorizer."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import AnyTensor, InTensor, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.kernels.objects import (
    ObjectsIn,
    ObjectsOut,
    as_objects,
    call_with_floats,
    fail_if_raised,
    object_at,
    put_object,
    release_objects,
)
from dataflow.native.kernels.shapes import grouped
from dataflow.native.runtime.arrays import each_item
from nodes.ml.maps import DictVectorizer, ZipMap, key_types
from tensor_map.dtypes import FLOAT64, INT32, INT64, Array, DType
from tensor_map.memory.entries import Entry


@python_kernel
def zip_rows(
    k: Builder,
    x: AnyTensor,
    keys: ObjectsIn,
    columns: Annotated[InTensor, INT64],
    blank: ObjectsIn,
    out: ObjectsOut,
) -> None:
    """out[0] = [{keys[n]: x[row, columns[n]] for each n} for each row].

    `blank` is a dict with those keys, which is copied so that no dict has to grow.
    """
    maps = k.call_python("PyList_New", x.shape[0])
    fail_if_raised(k, maps == 0)
    with k.loop(x.shape[0]) as row:
        one = k.call_python("PyDict_Copy", object_at(blank))
        fail_if_raised(k, one == 0, maps)
        k.call_python("PyList_SetItem", maps, row, one)  # which takes over the reference
        with k.loop(*columns.shape) as which:
            score = call_with_floats(k, "PyFloat_FromDouble", x[row, columns[which]])
            fail_if_raised(k, score == 0, maps)
            status = k.call_python("PyDict_SetItem", one, object_at(keys, which), score)
            release_objects(k, score)
            fail_if_raised(k, status.astype(INT32) != 0, maps)
    put_object(k, out, 0, maps)


def _tables_of(node: ZipMap) -> tuple[Array, Array, Array]:
    keys = [key for key, _ in node.columns]
    columns = np.array([column for _, column in node.columns], INT64)
    return as_objects(*keys), columns, as_objects(dict.fromkeys(keys))


@lowers(ZipMap, takes_objects=True)
def lower_zip_map(node: ZipMap, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    keys, columns, blank = context.weights.derived(node, "tables", lambda: _tables_of(node))
    return zip_rows(x=grouped(x, -1), keys=keys, columns=columns, blank=blank, out=context.out)


@python_kernel
def spread_items(
    k: Builder, x: ObjectsIn, out: OutTensor, columns: ObjectsIn, kinds: ObjectsIn, *, dtype: DType
) -> None:
    """out[column] = value, for each item of the dict x[0] and each of `columns[key]`; else 0.

    It fails on an unknown key that is no instance of `kinds`.
    """
    for chunk in out.chunks():
        out[chunk] = 0
    for key, value in each_item(k, object_at(x)):
        found = k.call_python("PyDict_GetItem", object_at(columns), key)
        for is_known in k.either(found != 0):
            if not is_known:
                fits = k.call_python("PyObject_IsInstance", key, object_at(kinds))
                fail_if_raised(k, fits.astype(INT32) != 1)
                continue
            if dtype in FLOATS:
                number = call_with_floats(k, "PyFloat_AsDouble", value, gives=FLOAT64)
            else:
                number = k.call_python("PyLong_AsLongLong", value)
            with k.when(number == -1):
                fail_if_raised(k, k.call_python("PyErr_Occurred") != 0)
            with k.loop(k.call_python("PyList_Size", found)) as which:
                column = k.call_python("PyList_GetItem", found, which)
                out[k.call_python("PyLong_AsLongLong", column)] = number.astype(dtype)


@lowers(DictVectorizer, takes_objects=True)
def lower_dict_vectorizer(node: DictVectorizer, context: LoweringContext, x: Entry) -> Lowered:
    out, kinds = context.out, as_objects(key_types(node.vocabulary.dtype))
    require_dtype(out, FLOATS | {INT64})
    if getattr(getattr(x.spec, "element", None), "dtype", None) is None:
        decline("the type of its map's values is not declared", "Declare it in the model.")
    columns = as_objects(node.columns)
    return spread_items(x=x, out=grouped(out), columns=columns, kinds=kinds, dtype=out.dtype)
