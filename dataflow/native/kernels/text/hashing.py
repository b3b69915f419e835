"""MurmurHash3."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import In, Int, InTensor, Out
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.kernel import kernel, python_kernel
from dataflow.native.kernels.objects import ObjectsIn, fail_if_raised, object_at, release_objects
from dataflow.native.kernels.shapes import shaped
from nodes.microsoft.hashing import HASH_WORD, MurmurHash3, absorbed, finished, scrambled
from tensor_map.dtypes import STRING, UINT8
from tensor_map.memory.entries import Entry

_ERRORS = np.frombuffer(b"surrogateescape\0", UINT8)
_WORK_PER_KEY = 100


def _hash(k: Builder, key: Pointer, nbytes: Value, seed: Value) -> Value:
    state, whole = k.variable(seed.astype(HASH_WORD)), nbytes & -HASH_WORD.itemsize
    with k.loop(0, whole, HASH_WORD.itemsize) as start:
        state.value = absorbed(state.value, scrambled((key + start).view(HASH_WORD)[0]))
    tail = k.variable(k.constant(0, HASH_WORD))
    with k.loop(nbytes - whole) as back:
        tail.value = tail.value << 8 | key[nbytes - 1 - back].astype(HASH_WORD)
    result: Value = finished(state.value ^ scrambled(tail.value) ^ nbytes.astype(HASH_WORD))
    return result


@kernel
def hash_numbers(
    k: Builder, x: Annotated[InTensor, UINT8], out: Annotated[Out, HASH_WORD], seed: Int
) -> None:
    """Each row of `x` is the bytes of one number."""
    for (index,) in each_index(k, x.shape[0]):
        out[index] = _hash(k, x.pointer(index), x.shape[1], seed)


@python_kernel
def hash_texts(
    k: Builder,
    x: ObjectsIn,
    out: Annotated[Out, HASH_WORD],
    count: Int,
    seed: Int,
    errors: Annotated[In, UINT8],
) -> None:
    """`errors` names what is done with a surrogate, for `str.encode`."""
    with k.loop(count) as index:
        encoded = k.call_python("PyUnicode_AsEncodedString", object_at(x, index), 0, errors)
        fail_if_raised(k, encoded == 0)
        key = Pointer.at(k.call_python("PyBytes_AsString", encoded), UINT8)
        out[index] = _hash(k, key, k.call_python("PyBytes_Size", encoded), seed)
        release_objects(k, encoded)


@lowers(MurmurHash3, takes_objects=True)
def lower_murmur_hash(node: MurmurHash3, context: LoweringContext, x: Entry) -> Lowered:
    out = Inside(context.out, seen_as=HASH_WORD)
    if x.dtype == STRING:
        return hash_texts(x=x, out=out, count=x.size, seed=node.seed, errors=_ERRORS)
    keys = shaped(Inside(x, seen_as=UINT8), x.size, x.dtype.itemsize)
    return hash_numbers(x=keys, out=out, seed=node.seed, work=x.size * _WORK_PER_KEY)
