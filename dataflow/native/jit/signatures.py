"""Reads a kernel's parameters from its annotations, and checks a call's arguments against them."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Kind, Option, Record, Strides
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.calls import CompiledKernel, Inside, Shaped, Strided
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import RecordedSize

_ELEMENTS = (Entry, Inside, np.ndarray, Pointer)
_TAKES: dict[Kind, tuple[type, ...]] = {
    Kind.IN: _ELEMENTS,
    Kind.OUT: _ELEMENTS,
    Kind.INTEGER: (int, RecordedSize, np.integer, np.bool_, Value),
    Kind.FLOAT: (float, Value),
    Kind.CODE: (CompiledKernel, Value),
}


class Word(NamedTuple):
    """A parameter of one word. `dtype` is a dtype, the name of a variant's keyword, or None."""

    kind: Kind
    dtype: DType | str | None
    may_be_none: bool
    is_overwritable: bool


class Several(NamedTuple):
    item: Parameter


class Fields(NamedTuple):
    record: type[Record]
    parameters: dict[str, Parameter]


class WithShape(NamedTuple):
    """A `Tensor`: the word of its elements, then one for each size that is not fixed."""

    elements: Word


class WithStrides(NamedTuple):
    """A `Tensor` with `Strides`: the word of its elements, then its sizes, then its strides."""

    elements: Word
    layout: Strides


Parameter = Word | Several | Fields | WithShape | WithStrides


@dataclass
class Arguments:
    """A call's arguments, a word each. `form` has what they add to the variant."""

    variant: dict[str, Hashable]
    words: list[Any] = field(default_factory=list)
    form: list[Hashable] = field(default_factory=list)
    positions: dict[str, list[int]] = field(default_factory=dict)
    overwritable: list[int] = field(default_factory=list)


class Signature:
    """Parameters after the builder are arguments. Keyword-only ones choose the variant."""

    def __init__(self, generate: Callable[..., None]) -> None:
        self.name = generate.__name__
        hints = typing.get_type_hints(generate, include_extras=True)
        self.parameters: dict[str, Parameter] = {}
        self.variant_defaults: dict[str, Any] = {}
        for one in list(inspect.signature(generate).parameters.values())[1:]:
            if one.kind is one.KEYWORD_ONLY:
                self.variant_defaults[one.name] = one.default
            else:
                self.parameters[one.name] = _parameter(hints[one.name])

    def variant_of(self, named: Mapping[str, Any]) -> dict[str, Hashable]:
        variant = {name: named.get(name, given) for name, given in self.variant_defaults.items()}
        missing = [name for name, value in variant.items() if value is inspect.Parameter.empty]
        if missing:
            raise TypeError(f"kernel {self.name} lacks {', '.join(missing)}")
        return variant

    def check(self, named: Mapping[str, Any]) -> Arguments:
        arguments = Arguments(self.variant_of(named))
        given = {name: one for name, one in named.items() if name not in arguments.variant}
        try:
            _add_all(arguments, "", self.parameters, given)
        except TypeError as error:
            raise TypeError(f"kernel {self.name}: {error}") from None
        return arguments

    def receive(
        self, k: Builder, variant: Mapping[str, Any], form: Sequence[Hashable]
    ) -> dict[str, Any]:
        """Inside the kernel: each parameter, read from its words."""
        choices = iter(form)
        return {name: _receive(k, one, variant, choices) for name, one in self.parameters.items()}


def _parameter(annotation: Any) -> Parameter:
    if typing.get_origin(annotation) is list:
        return Several(_parameter(typing.get_args(annotation)[0]))
    if isinstance(annotation, type) and issubclass(annotation, Record):
        hints = typing.get_type_hints(annotation, include_extras=True)
        return Fields(annotation, {name: _parameter(hint) for name, hint in hints.items()})
    kind, *notes = annotation.__metadata__
    options = [note for note in notes if isinstance(note, Option)]
    dtypes = [note for note in notes if not isinstance(note, Option | Strides)]
    dtype = dtypes[-1] if dtypes else "dtype"
    if Option.ANY_DTYPE in options:
        dtype = None
    word = Word(kind, dtype, Option.MAY_BE_NONE in options, Option.OVERWRITABLE in options)
    for note in notes:
        if isinstance(note, Strides):
            return WithStrides(word, note)
    return WithShape(word) if annotation.__origin__ is Tensor else word


def _dtype_of(word: Word, variant: Mapping[str, Any]) -> Any:
    return variant[word.dtype] if isinstance(word.dtype, str) else word.dtype


def _add_all(
    arguments: Arguments, prefix: str, parameters: Mapping[str, Parameter], given: Mapping[str, Any]
) -> None:
    if given.keys() != parameters.keys():
        lacking = [f"lacks {prefix}{name}" for name in parameters if name not in given]
        extra = [f"takes no {prefix}{name}" for name in given if name not in parameters]
        raise TypeError(f"it {' and '.join(lacking + extra)}")
    for name, parameter in parameters.items():
        _add(arguments, prefix + name, parameter, given[name])


def _add(arguments: Arguments, name: str, parameter: Parameter, given: Any) -> None:
    if isinstance(parameter, Several):
        arguments.form.append(len(given))
        arguments.positions.setdefault(name, [])
        for item in given:
            _add(arguments, name, parameter.item, item)
    elif isinstance(parameter, Fields):
        if not isinstance(given, parameter.record):
            raise TypeError(f"{name} is a {parameter.record.__name__}; got {type(given).__name__}")
        _add_all(arguments, f"{name}.", parameter.parameters, vars(given))
    elif isinstance(parameter, WithShape):
        if isinstance(given, Entry | np.ndarray):
            given = Shaped(given, given.shape, (None,) * len(given.shape))
        if not isinstance(given, Shaped):
            raise TypeError(f"{name} is a tensor; got {type(given).__name__}")
        _add(arguments, name, parameter.elements, given.elements)
        arguments.form.append(given.fixed)
        sizes = zip(given.shape, given.fixed, strict=True)
        arguments.words += [size for size, fixed in sizes if fixed is None]
    elif isinstance(parameter, WithStrides):
        _add_strided(arguments, name, parameter, given)
    elif parameter.kind is Kind.WORDS:
        arguments.words += given
    else:
        _check_word(arguments, name, parameter, given)
        arguments.positions.setdefault(name, []).append(len(arguments.words))
        if parameter.is_overwritable:
            arguments.overwritable.append(len(arguments.words))
        arguments.words.append(given)


def _add_strided(arguments: Arguments, name: str, parameter: WithStrides, given: Any) -> None:
    """Axes that are missing come first, and have size 1."""
    if isinstance(given, Entry | np.ndarray):
        given = Strided.of(given)
    elif given is None:
        given = Strided(given, (), ())  # type: ignore[arg-type]
    rank, is_adjacent = parameter.layout
    if not isinstance(given, Strided) or len(given.shape) > rank:
        raise TypeError(f"{name} is a tensor with strides, of at most {rank} axes")
    _add(arguments, name, parameter.elements, given.elements)
    missing = rank - len(given.shape)
    strides = [*[0] * missing, *given.strides]
    arguments.words += [*[1] * missing, *given.shape, *strides[: rank - is_adjacent]]


def _check_word(arguments: Arguments, name: str, word: Word, given: Any) -> None:
    if given is None and word.may_be_none:
        return
    is_float = isinstance(given, Value) and given.dtype.kind == "f"
    if not isinstance(given, _TAKES[word.kind]) or (is_float and word.kind is not Kind.FLOAT):
        raise TypeError(f"{name} is {word.kind.value}; got {type(given).__name__}")
    if word.kind not in (Kind.IN, Kind.OUT):
        return
    elements: Any = given
    if word.dtype is None:
        arguments.form.append(elements.dtype)
    elif elements.dtype != (wanted := _dtype_of(word, arguments.variant)):
        raise TypeError(f"{name} holds {wanted}; got {elements.dtype}")
    if isinstance(given, np.ndarray) and not given.flags.c_contiguous:
        raise TypeError(f"{name} is not contiguous")
    if word.kind is Kind.OUT and _is_constant(given):
        raise TypeError(f"{name} is written; got a constant")


def _is_constant(elements: Any) -> bool:
    if isinstance(elements, Inside):
        elements = elements.entry
    if isinstance(elements, Entry):
        return elements.value is not None
    return isinstance(elements, np.ndarray) and not elements.flags.writeable


def _receive(
    k: Builder, parameter: Parameter, variant: Mapping[str, Any], form: Iterator[Any]
) -> Any:
    if isinstance(parameter, Several):
        return [_receive(k, parameter.item, variant, form) for _ in range(next(form))]
    if isinstance(parameter, Fields):
        fields = parameter.parameters.items()
        return parameter.record(**{name: _receive(k, one, variant, form) for name, one in fields})
    if isinstance(parameter, WithShape):
        start, fixed = _receive(k, parameter.elements, variant, form), next(form)
        shape = [k.next_word() if size is None else k.constant(size) for size in fixed]
        return Tensor(k, start, shape, fixed)
    if isinstance(parameter, WithStrides):
        start, (rank, is_adjacent) = (
            _receive(k, parameter.elements, variant, form),
            parameter.layout,
        )
        shape = [k.next_word() for _ in range(rank)]
        strides = [k.next_word() for _ in range(rank - is_adjacent)]
        strides += [k.constant(1)] * is_adjacent
        return Tensor(k, start, shape, [None] * rank, strides, is_adjacent)
    if parameter.kind is Kind.WORDS:
        return k.remaining_words()
    if parameter.kind in (Kind.INTEGER, Kind.CODE):
        return k.next_word()
    dtype = next(form) if parameter.dtype is None else _dtype_of(parameter, variant)
    if parameter.kind is Kind.FLOAT:
        return k.next_word().view(FLOAT64).astype(dtype)
    return Pointer.at(k.next_word(), dtype)
