"""The annotations with which a kernel declares its parameters.

Inside the kernel each is a `Tensor`, a `Pointer` or a `Value`.

| Annotation | The caller gives |
|---|---|
| `In`, `Out` | an entry, an `Inside` or an array. Only an `Out` is written, so it is no constant |
| `MaybeIn`, `MaybeOut` | the same, or None for an address of zero |
| `Annotated[In, INT64]` | elements of that dtype; plain `In` has the variant's `dtype` |
| `Annotated[In, "index_dtype"]` | elements of the dtype that this keyword of the variant names |
| `AnyIn`, `AnyOut` | elements of any dtype. The dtype given is part of the variant |
| `InTensor`, `OutTensor` | a `Shaped`, an entry or an array. Its rank is part of the variant |
| `AnyTensor` | the same to read, of any dtype |
| `Annotated[InTensor, Strides(2)]` | a `Strided` or an entry, of that rank or less |
| `Annotated[MaybeTensor, Strides(2)]` | the same, or None. `MaybeOutTensor` is to write |
| `Overwritable[In]` | the same. The kernel is right if the node's output lies exactly on it |
| `Int`, `Float` | a number. A `Float` has the variant's `dtype`, or is annotated like a pointer |
| `Code` | a compiled variant of a kernel, to be called by its address |
| `MaybeCode` | the same, or None for an address of zero |
| `list[AnyIn]`, `list[Int]` | several. Their count is part of the variant |
| a `Record` subclass | an instance, whose fields are annotated with these same words |
| `Words` | last: a sequence of arguments of any kind, whose count is no part of the variant |
"""

from __future__ import annotations

import enum
from types import SimpleNamespace
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value


class Kind(enum.Enum):
    IN = "elements to read"
    OUT = "elements to write"
    INTEGER = "an integer"
    FLOAT = "a float"
    CODE = "a compiled kernel"
    WORDS = "a sequence of arguments"


class Option(enum.Enum):
    MAY_BE_NONE = enum.auto()
    ANY_DTYPE = enum.auto()
    OVERWRITABLE = enum.auto()


class Strides(NamedTuple):
    """Says of a tensor that its strides are arguments, like its sizes, and choose no variant.

    If its last axis `is_adjacent`, the caller sees to it that the stride there is 1.
    """

    rank: int
    is_adjacent: bool = False


Elements = TypeVar("Elements")
Overwritable: TypeAlias = Annotated[Elements, Option.OVERWRITABLE]

In: TypeAlias = Annotated[Pointer, Kind.IN]
Out: TypeAlias = Annotated[Pointer, Kind.OUT]
MaybeIn: TypeAlias = Annotated[In, Option.MAY_BE_NONE]
MaybeOut: TypeAlias = Annotated[Out, Option.MAY_BE_NONE]
AnyIn: TypeAlias = Annotated[In, Option.ANY_DTYPE]
AnyOut: TypeAlias = Annotated[Out, Option.ANY_DTYPE]
InTensor: TypeAlias = Annotated[Tensor, Kind.IN]
OutTensor: TypeAlias = Annotated[Tensor, Kind.OUT]
AnyTensor: TypeAlias = Annotated[InTensor, Option.ANY_DTYPE]
MaybeTensor: TypeAlias = Annotated[InTensor, Option.MAY_BE_NONE]
MaybeOutTensor: TypeAlias = Annotated[OutTensor, Option.MAY_BE_NONE]
Int: TypeAlias = Annotated[Value, Kind.INTEGER]
Float: TypeAlias = Annotated[Value, Kind.FLOAT]
Code: TypeAlias = Annotated[Value, Kind.CODE]
MaybeCode: TypeAlias = Annotated[Code, Option.MAY_BE_NONE]
Words: TypeAlias = Annotated[Pointer, Kind.WORDS]


class Record(SimpleNamespace):
    """Arguments that travel together, such as the sizes of a window.

    A subclass annotates its fields as a kernel does its parameters. Those are their types inside a
    kernel; a caller fills them with what it would give for such a parameter.
    """
