"""Operators that take their elements by labels, indices, tuples or windows."""

import numpy as np

from tests.fuzz.drafts import Value, is_fixed, is_small


def _fixed(d, *ranks):
    def fits(x):
        return x.rank in ranks and is_fixed(x.shape) and all(x.shape)

    return d.pick(fits, lambda: d.shape(d.one_of(*ranks), fixed=True, empty=False))


def einsum(d):
    """Of bounded operands: the standard does not say which sums come first, and inf would tell."""
    x = d.pick(lambda x: 0 < x.rank < 4 and not {0, "n"} & set(x.shape), lambda: ("m", 5))
    sizes = dict(zip("abc", x.shape, strict=False))
    operands, terms = [x], ["".join(sizes)]
    for label in "de":
        size = d.size(empty=False)
        sizes[label] = size if is_small((*sizes.values(), size)) else 1
    for _ in range(d.one_of(1, 1, 0, 2)):
        terms.append("".join(d.random.sample(list(sizes), d.one_of(2, 1, 3))))
        terms[-1] += terms[-1][0] if len(terms[-1]) == 1 and d.chance(0.3) else ""
        operands.append(d.weights([sizes[label] for label in terms[-1]], depth=8))
    used = list(dict.fromkeys("".join(terms)))
    result = "".join(d.random.sample(used, d.random.randint(0, min(len(used), 4))))
    equation = f"{','.join(terms)}->{result}"
    operands = [x if x.name in d.constants else d.add("Tanh", [x], x.shape) for x in operands]
    return d.add("Einsum", operands, [sizes[label] for label in result], equation=equation)


def by_elements(d):
    x = _fixed(d, 1, 2, 3)
    axis = d.random.randrange(x.rank)
    shape = [d.random.randint(1, size) for size in x.shape]
    indices = d.constant(d.numbers.integers(-x.shape[axis], x.shape[axis], shape), np.int64)
    if d.chance(0.5):
        return d.add("GatherElements", [x, indices], shape, x.exact, axis=axis)
    updates = d.weights(shape)
    return d.add("ScatterElements", [x, indices, updates], x.shape, axis=axis, reduction="add")


def by_tuples(d):
    """A slice as exporters spell it, at times out of order."""
    x, ranges = _fixed(d, 1, 2, 3), []
    for size in x.shape[: d.random.randint(1, x.rank)]:
        picked = list(range(size))[d.random.randrange(size) :: d.one_of(1, 2, -1)]
        ranges.append(d.random.sample(picked, len(picked)) if d.chance(0.15) else picked)
    indices = d.constant(np.stack(np.meshgrid(*ranges, indexing="ij"), -1), np.int64)
    shape = (*indices.shape[:-1], *x.shape[len(ranges) :])
    if d.chance(0.5):
        return d.add("GatherND", [x, indices], shape, x.exact)
    return d.add("ScatterND", [x, indices, d.weights(shape)], x.shape)


def pad_with_elements(d):
    x = _fixed(d, 1, 2, 3)
    pads = [d.random.randint(0, min(size - 1, 2)) for size in x.shape * 2]
    shape = [size + sum(pads[axis :: x.rank]) for axis, size in enumerate(x.shape)]
    mode = d.one_of("reflect", "edge", "wrap", "constant")
    return d.add("Pad", [x, d.integers(*pads)], shape, x.exact, mode=mode)


def pick_an_item(d):
    x = d.pick()
    position = d.add(
        "Where", [d.input((), bool), d.constant(0, np.int64), d.constant(-1, np.int64)], ()
    )
    sequence = d.add("SequenceConstruct", [x, d.weights(x.shape)], ())
    return d.add("SequenceAt", [sequence, position], x.shape)


def sum_bytes(d):
    x = d.input(d.of_rank(1, 2, 3).shape, d.one_of(np.int8, bool))
    real = d.inner(d.add("Cast", [x], x.shape, True, to=1 if d.dtype is np.float32 else 11))
    axis = d.random.randrange(x.rank)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return d.add(d.one_of("ReduceSum", "ReduceMean"), [real, d.integers(axis)], shape)


def spectra(d):
    length, hop, frames = d.random.randint(2, 40), d.one_of(1, 3, 16), d.one_of(1, 2, 9)
    batch, onesided = d.size(empty=False), d.one_of(0, 1)
    signal = d.input((batch, length + hop * (frames - 1), 1))
    window = d.weights((length,)) if d.chance(0.7) else Value("", ())
    hop, size = (d.constant(number, np.int64) for number in (hop, length))
    shape = (batch, frames, length // 2 + 1 if onesided else length, 2)
    return d.add("STFT", [signal, hop, window, size], shape, onesided=onesided)


INDEXING_STEPS = (einsum, einsum, by_elements, by_tuples, pad_with_elements, sum_bytes, spectra)
INDEXING_STEPS += (pick_an_item,)
