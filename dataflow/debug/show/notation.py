"""Short spellings of dtypes and sizes, for tables that the full ones would not fit."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from tensor_map.sizes.dimensions import Expression
from tensor_map.sizes.specs import Spec, TensorSpec

_LONGEST_SIZE = 3  # characters
_KINDS = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u", "string": "str"}
_DTYPE = re.compile(r"(?:^|(?<=[( ]))(b?float|u?int|string)(?=\d|\[|,)")


def brief(spec: Spec) -> str:
    """`float32[n,3]` as `f32[n,3]`."""
    return _DTYPE.sub(lambda match: _KINDS[match[1]], str(spec))


def brief_operator(op_type: str) -> str:
    return op_type.replace("Normalization", "Norm").replace("ChannelsLast", "Nhwc")


class Aliases:
    """A letter for each long symbolic size."""

    def __init__(self, specs: Iterable[Spec]) -> None:
        shapes = (spec.shape for spec in specs if isinstance(spec, TensorSpec))
        sizes = dict.fromkeys(str(n) for shape in shapes for n in shape if type(n) is Expression)
        taken = {word for size in sizes for word in re.findall(r"\w+", size)}
        self._aliases: dict[str, str] = {}
        self.used: set[str] = set()  # the sizes that have been spelled
        for size in sizes:
            if len(size) > _LONGEST_SIZE:
                letter = next((c for c in size if c.isalpha()), "n")
                numbered = (f"{letter}{number}" for number in itertools.count(2))
                alias = next(a for a in itertools.chain([letter], numbered) if a not in taken)
                self._aliases[size] = alias
                taken.add(alias)

    def spell(self, spec: Spec) -> str:
        if not isinstance(spec, TensorSpec):
            return brief(spec)
        self.used.update(map(str, spec.shape))
        sizes = ",".join(self._aliases.get(str(size), str(size)) for size in spec.shape)
        return f"{brief(spec.with_shape(()))[:-2]}[{sizes}]"

    @property
    def legend(self) -> list[str]:
        return [f"{alias} = {size}" for size, alias in self._aliases.items() if size in self.used]
