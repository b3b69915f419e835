"""The converter for a dict that is fed to a map. `converters.py` says what a converter does."""

from __future__ import annotations

from dataflow.machine.words import FeedWord, Slot
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import Int
from dataflow.native.codegen.values import Value
from dataflow.native.jit.calls import CompiledKernel
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.arrays import each_item, python_type_of
from dataflow.native.runtime.state import WordsOut, slot_object, slot_words
from tensor_map.dtypes import INT32, INT64, STRING, DType
from tensor_map.sizes.specs import MapSpec, UnknownSpec


def map_converter_for(taken: type, spec: MapSpec) -> CompiledKernel | None:
    values = spec.element.dtype if isinstance(spec.element, UnknownSpec) else None
    if taken is not dict or not {spec.key, values} <= FLOATS | {INT64, STRING}:
        return None
    return convert_dict.compiled(keys=spec.key, values=values)


@python_kernel
def convert_dict(
    k: Builder,
    state: WordsOut,
    feed: WordsOut,
    number: Int,
    value: Int,
    *,
    keys: DType,
    values: DType,
) -> None:
    """A copy, which no other thread can change, if all its items are Python's own."""
    slot = slot_words(state, number)
    copy = slot_object(state, number)[0] = k.call_python("PyDict_Copy", value)
    with k.when(copy == 0):
        k.call_python("PyErr_Clear")
        k.fail()
    slot[Slot.KIND], slot[Slot.RANK], slot[Slot.ADDRESS] = feed[FeedWord.KIND], 0, 0
    for key, item in each_item(k, copy):
        _require_plain(k, key, keys)
        _require_plain(k, item, values)


def _require_plain(k: Builder, item: Value, dtype: DType) -> None:
    def is_a(name: str) -> Value:
        return python_type_of(item) == k.address_of_python(name)

    if dtype == STRING:
        k.fail_if(~is_a("PyUnicode_Type"))
    elif dtype in FLOATS:
        k.fail_if(~(is_a("PyFloat_Type") | is_a("PyLong_Type")))
    else:
        k.fail_if(~is_a("PyLong_Type"))
        overflow = k.local(INT32, 1)
        k.call_python("PyLong_AsLongLongAndOverflow", item, overflow)
        k.fail_if(overflow[0] != 0)
