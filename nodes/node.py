"""The base class of every operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from nodes.support.input_types import InputType
from nodes.support.signature import convert_attribute, signature_of
from tensor_map.dtypes import Array
from tensor_map.errors import ExecutionError, MemoryLimitError, ModelError
from tensor_map.memory.mapping import read, write
from tensor_map.process.interruptions import reraise_interruption

Step: TypeAlias = Callable[[], object]

NEWEST_OPSET = 1 << 30


class Node:
    """One operator in a graph. It holds no buffer, so one graph serves every plan and thread.

    A subclass declares its ONNX attributes as annotated class variables (required without a
    default; a `Literal` lists the values that it implements), and its inputs as the parameters of
    `determine_output_shape`. It then defines `bind`, or `compute`, or both.
    """

    #: The inputs that the first output may be written over, given the same shape and dtype.
    overwritable: ClassVar[tuple[int, ...]] = ()
    #: False where equal inputs can give different outputs; such a node is never folded or merged.
    deterministic: ClassVar[bool] = True
    #: True where the shape rule copes with an `UnknownSpec`; otherwise it never meets one.
    accepts_unknown: ClassVar[bool] = False

    def __init__(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        *,
        name: str = "",
        domain: str = "",
        opset: int = NEWEST_OPSET,
    ) -> None:
        self.op_type = op_type
        self.name = name
        self.domain = domain
        self.opset = opset
        self.inputs = tuple(inputs)  # an omitted optional one is ""
        self.outputs = tuple(outputs)
        self.successors: tuple[Node, ...] = ()
        self.next: Node | None = None
        self.originals: tuple[Node, ...] = ()  # the model's own nodes that this one replaces
        self.input_types: tuple[InputType, ...] = ()  # as the standard has them
        try:
            self._set_attributes(attributes or {})
            self._check_inputs()
            self.prepare()
        except MemoryError as error:
            raise MemoryLimitError(f"{self}: {str(error) or 'out of memory'}") from error
        except Exception as error:
            reraise_interruption(error)
            raise ModelError(f"{self}: {error}") from error

    def prepare(self) -> None:
        """Check the attributes and build tables from them, once, at load."""

    def determine_output_shape(self, *inputs: Any, **unused: Any) -> Any:
        """The spec of the output, or a tuple of them, from the specs of the inputs.

        Sizes are integers or symbolic. If `bind` reads an input's elements, and the input's spec
        has no `value`, the answer must be `sized_by_data`: the node is then bound on each run.
        """
        raise NotImplementedError(f"{type(self).__name__} has no shape rule")

    def bind(self, *inputs: Any, **places: Any) -> Step:
        """A step that computes the outputs in place, from arrays that stay the same.

        Declare the keywords that you need: `out` (the first output), `outputs` (all that the shape
        rule returned, with None for those the model omits) and `scratch`.
        """
        outputs = places["outputs"]

        def step() -> None:
            results = self.compute(*map(read, inputs))
            results = results if isinstance(results, tuple) else (results,)
            for place, result in zip(outputs, results, strict=False):
                if isinstance(place, np.ndarray) and place.shape != np.shape(result):
                    raise ExecutionError(
                        f"it made shape {list(np.shape(result))} where its shape rule "
                        f"promised {list(place.shape)}"
                    )
                if place is not None:
                    write(place, result)

        return step

    def compute(self, *inputs: Any, **unused: Any) -> Any:
        """The output, or a tuple of them, in new memory: for sizes that only computing can tell.

        A sequence is a list, a map a dict and an empty optional None. Inputs are not to be changed,
        and a tensor input must be copied to be put in a sequence or optional.
        """
        raise NotImplementedError(f"{type(self).__name__} has neither bind nor compute")

    def view_starts(self, *inputs: Any, **unused: Any) -> Sequence[int] | None:
        """Where each output starts in the first input, if all are contiguous runs of its elements.

        It is given concrete specs. A node that answers costs no step.
        """
        return None

    def symbolic_value(self, *inputs: Any, **unused: Any) -> Array | None:
        """The first output's elements, from specs whose `elements` are known, some symbolically."""
        return None

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that were given, by name."""
        declared = signature_of(type(self)).attributes
        return {name: value for name, value in vars(self).items() if name in declared}

    def copy(self, **changes: Any) -> Self:
        """An unlinked copy, with the given fields or attributes changed."""
        node = object.__new__(type(self))
        vars(node).update(self.__getstate__(), **changes)
        return node

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "successors": (), "next": None}  # links would pickle by recursion

    def __repr__(self) -> str:
        if len(self.originals) > 1:
            return f"{self.op_type} (fused from {', '.join(map(repr, self.originals))})"
        if self.originals:
            return repr(self.originals[0])
        if self.name:
            return f"{self.op_type} node {self.name!r}"
        return f"{self.op_type} node that makes {next(filter(None, self.outputs), '')!r}"

    def _set_attributes(self, attributes: Mapping[str, Any]) -> None:
        declared = signature_of(type(self)).attributes
        for name, value in attributes.items():
            if name not in declared:
                raise ModelError(f"attribute {name!r} is not one that this operator has")
            setattr(self, name, convert_attribute(name, value, declared[name]))
        for name in declared:
            if not hasattr(self, name):
                raise ModelError(f"attribute {name!r} is required")

    def _check_inputs(self) -> None:
        signature = signature_of(type(self))
        while len(self.inputs) > len(signature.required_inputs) and not self.inputs[-1]:
            self.inputs = self.inputs[:-1]
        if len(self.inputs) > signature.most_inputs:
            raise ModelError(
                f"it has {len(self.inputs)} inputs; at most {signature.most_inputs} fit"
            )
        for position, name in enumerate(signature.required_inputs):
            if position >= len(self.inputs) or not self.inputs[position]:
                raise ModelError(f"input {position} ({name}) is required")
