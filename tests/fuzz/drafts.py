"""A random model under construction, and feeds for it."""

import math
from typing import NamedTuple

import numpy as np

from tests.support import model, node

SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33, "n", "m", 0)
#: What each named size can be. Windows slide over "m", so it is never zero.
NAMED = {"n": (2, 1, 3, 7, 0, 13), "m": (3, 1, 2, 9, 18)}
_MOST_ELEMENTS = 20_000


class Value(NamedTuple):
    """An `exact` value has the same bits in every runtime, so it may meet a discontinuity."""

    name: str
    shape: tuple
    exact: bool = False

    @property
    def rank(self):
        return len(self.shape)


def is_small(shape):
    return math.prod(max(NAMED.get(size, [size, 1])) for size in shape) <= _MOST_ELEMENTS


def is_fixed(shape):
    return all(isinstance(size, int) for size in shape)


class Draft:
    def __init__(self, random):
        self.random = random
        self.dtype = np.float64 if self.chance(0.1) else np.float32
        self.numbers = np.random.default_rng(random.randint(0, 255))
        self.nodes, self.inputs, self.constants = [], {}, {}
        self.pool = []  # the float values that later steps may read
        self.outputs = []

    def chance(self, probability):
        return self.random.randint(0, 99) >= 100 * (1 - probability)

    def one_of(self, *options):
        return self.random.choice(options)

    def size(self, fixed=False, empty=True):
        left_out = ("n", "m") * fixed + ("n", 0) * (not empty)
        return self.one_of(*(size for size in SIZES if size not in left_out))

    def shape(self, rank, **kind):
        shape = [self.size(**kind) for _ in range(rank)]
        for axis in range(rank):
            shape[axis] = shape[axis] if is_small(shape) else 2
        return tuple(shape)

    def pick(self, fits=lambda value: True, otherwise=None):
        """A recent value that fits, or else a new input of the shape that `otherwise` gives."""
        candidates = [value for value in self.pool[::-1] if fits(value)][:4]
        if candidates and not self.chance(0.1):
            return self.one_of(candidates[0], *candidates)
        return self.input(otherwise() if otherwise else self.shape(self.one_of(2, 1, 3, 4, 0)))

    def of_rank(self, *ranks):
        return self.pick(lambda x: x.rank in ranks, lambda: self.shape(self.one_of(*ranks)))

    def input(self, shape, dtype=None):
        value = Value(f"x{len(self.inputs)}", tuple(shape), exact=True)
        self.inputs[value.name] = (dtype or self.dtype, list(shape))
        self.pool += [value] if dtype is None else []
        return value

    def constant(self, elements, dtype=None):
        array = np.asarray(elements, dtype or self.dtype)
        self.constants[name := f"c{len(self.constants)}"] = array
        return Value(name, array.shape, exact=True)

    def integers(self, *elements):
        return self.constant(elements, np.int64)

    def weights(self, shape, depth=1):
        """Scaled for sums of `depth` terms: a constant if it can be, and at times an input."""
        if not is_fixed(shape) or self.chance(0.15):
            return self.input(shape)
        depth = max(depth, 1) if isinstance(depth, int) else 4
        return self.constant(self.numbers.normal(size=shape) / math.sqrt(depth))

    def companion(self, shape):
        """A value that broadcasts to `shape`."""
        if self.chance(0.5):
            return self.pick(lambda value: value.shape == shape, lambda: shape)
        kept = shape[self.random.randint(0, len(shape)) :]
        return self.weights(tuple(1 if self.chance(0.3) else size for size in kept))

    def add(self, op_type, inputs, shape, exact=False, **attributes):
        value = Value(f"v{len(self.nodes)}", tuple(shape), exact)
        names = " ".join(one.name or "-" for one in inputs)
        self.nodes.append(node(op_type, names, value.name, **attributes))
        return value

    def either_way(self, op_type, left, right):
        """A commutative operator, with `left`'s shape."""
        return self.add(op_type, self.one_of([left, right], [right, left]), left.shape)

    def inner(self, value):
        """The inside of a pattern, which at times something else reads too."""
        if self.chance(0.04):
            self.one_of(self.outputs, self.pool).append(value)
        return value

    def model(self):
        outputs = " ".join(dict.fromkeys(value.name for value in self.outputs))
        return model(self.nodes, self.inputs, outputs, self.constants)

    def feeds(self, finite):
        sizes = {name: self.one_of(*options) for name, options in NAMED.items()}
        feeds = {}
        for name, (dtype, shape) in self.inputs.items():
            array = np.array(self.numbers.normal(size=[sizes.get(n, n) for n in shape]))
            if dtype is bool:
                array = array > 0
            elif np.issubdtype(dtype, np.integer):
                array = np.round(array * 3)
            elif not finite and array.size:
                places = self.numbers.integers(array.size, size=self.numbers.integers(3))
                array.flat[places] = self.numbers.choice([np.nan, np.inf, -np.inf], len(places))
            feeds[name] = np.array(array).astype(dtype)
        return feeds
