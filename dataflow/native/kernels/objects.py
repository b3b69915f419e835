"""Python objects inside kernels. An array of objects is passed as its PyObject pointers.

Every element of such an array owns one reference. A kernel leaves no Python exception set: it
clears it and fails, and the node's NumPy step then says what is wrong.
"""

from __future__ import annotations

import copy
import functools
from typing import Annotated, Any, TypeAlias, cast

import numpy as np
from llvmlite import ir

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Operand, Pointer, Value, type_of
from dataflow.native.context import Lowered, Lowering, LoweringContext
from dataflow.native.declining import decline
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import python_kernel
from nodes.node import Node
from tensor_map.dtypes import FLOAT64, INT64, STRING, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec

ObjectsIn: TypeAlias = Annotated[In, STRING]
MaybeObjectsIn: TypeAlias = Annotated[MaybeIn, STRING]
ObjectsOut: TypeAlias = Annotated[Out, STRING]


def as_objects(*items: object) -> Array:
    """For passing any objects to a kernel. The plan that holds the array keeps them alive."""
    return np.fromiter(items, STRING, len(items))


def object_at(objects: Pointer, index: Operand = 0) -> Value:
    """A borrowed reference."""
    return objects.view(INT64)[index]


def release_objects(k: Builder, *references: Value) -> None:
    """Any of them may be null."""
    for reference in references:
        k.call_python("Py_DecRef", reference)


def fail_if_raised(k: Builder, has_raised: Value, *owned: Value) -> None:
    """Gives up the references that the kernel still owns."""
    with k.when(has_raised):
        k.call_python("PyErr_Clear")
        release_objects(k, *owned)
        k.fail()


def put_object(k: Builder, objects: Pointer, index: Operand, new: Value) -> None:
    """The element takes the reference over. A null one, from a call that raised, is a failure."""
    fail_if_raised(k, new == 0)
    replaced, objects.view(INT64)[index] = object_at(objects, index), new
    release_objects(k, replaced)


def new_reference(k: Builder, borrowed: Value) -> Value:
    k.call_python("Py_IncRef", borrowed)
    return borrowed


def result_of(k: Builder, function: Pointer, borrowed: Value) -> Value:
    """A new reference to `function[0](borrowed)`, or to `borrowed` itself for a null `function`.

    The function is written in C and never looks for signals, whose exceptions would be cleared.
    """
    result = k.variable(0)
    for is_given in k.either(function.is_given):
        if is_given:
            result.value = k.call_python("PyObject_CallOneArg", object_at(function), borrowed)
        else:
            result.value = new_reference(k, borrowed)
    return result.value


def call_with_floats(k: Builder, name: str, *arguments: Operand, gives: DType = INT64) -> Value:
    """Like `k.call_python`, for a function that takes or gives a C double."""
    values = [one if isinstance(one, Value) else k.constant(one) for one in arguments]
    raws = [one.astype(FLOAT64 if one.dtype.kind == "f" else INT64).raw for one in values]
    kind = ir.PointerType(ir.FunctionType(type_of(gives), [raw.type for raw in raws]))
    function = k.emit.inttoptr(k.address_of_python(name).raw, kind)
    return Value(k.emit, k.emit.call(function, raws), gives)


def position_in(k: Builder, table: Value, key: Value, absent: Operand) -> Value:
    """`table.get(key, absent)`, for a dict of integers that never changes."""
    found, position = k.call_python("PyDict_GetItem", table, key), k.variable(absent)
    with k.when(found != 0):
        position.value = k.call_python("PyLong_AsLongLong", found)
    return position.value


@python_kernel
def take_references(
    k: Builder, pointers: Annotated[In, INT64], out: ObjectsOut, count: Int
) -> None:
    """out[index] = the object at pointers[index], which some other array still holds."""
    slots = out.view(INT64)
    with k.loop(count) as index:  # first, since `out` itself may be that other array
        k.call_python("Py_IncRef", pointers[index])
    with k.loop(count) as index:
        replaced, slots[index] = slots[index], pointers[index]
        release_objects(k, replaced)


def moving_text(lowering: Lowering) -> Lowering:
    """Extends to text a lowering that only moves its elements' bits into its outputs.

    It moves the pointers into scratch, and the outputs then take their references from there.
    """

    @functools.wraps(lowering)
    def lower(node: Node, context: LoweringContext, *inputs: Any) -> Lowered:
        outputs: list[Entry] = list(filter(None, context.outputs))
        if outputs[0].dtype != STRING:
            return lowering(node, context, *inputs)
        if not isinstance(outputs[0].spec, TensorSpec):
            decline("it moves a sequence, a map or an optional")
        inner = copy.copy(context)
        inner.outputs = [out and context.scratch(out.shape, INT64) for out in context.outputs]
        moves = lowering(node, inner, *inputs)
        takes = [
            take_references(pointers=pointers, out=out, count=out.size)
            for pointers, out in zip(filter(None, inner.outputs), outputs, strict=True)
        ]
        return [moves, *takes] if isinstance(moves, Call) else moves + takes

    return cast("Lowering", lower)
