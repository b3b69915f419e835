"""Single operators, each added to a draft with random operands and attributes."""

import math

import numpy as np

from tests.fuzz.drafts import is_fixed, is_small
from tests.fuzz.indexing_steps import INDEXING_STEPS
from tests.support import graph, node

SMOOTH = "Tanh Relu Neg Abs Sigmoid Erf Softplus Softsign LeakyRelu Elu HardSigmoid HardSwish Gelu"
ABRUPT = "Floor Ceil Round Sign Sqrt Exp Sin Cos"


def unary(d, x=None):
    x = x or d.pick()
    op_type = d.one_of(*SMOOTH.split(), *ABRUPT.split() * x.exact)
    return d.add(op_type, [x], x.shape, x.exact and op_type in ("Relu", "Neg", "Abs", "Floor"))


def clip(d, x=None):
    x = x or d.pick()
    return d.add("Clip", [x, d.constant(d.one_of(0, -1)), d.constant(d.one_of(6, 0.5))], x.shape)


def binary(d, x=None):
    x = x or d.pick()
    op_type = d.one_of("Add", "Mul", "Sub", "Max", "Min", "Sum", "Mean")
    others = [
        d.companion(x.shape) for _ in range(1 + (op_type in ("Sum", "Max") and d.chance(0.5)))
    ]
    return d.add(op_type, d.one_of([x, *others], [*others, x]), x.shape)


def divide(d):
    x = d.pick()
    y = d.companion(x.shape)
    positive = d.either_way("Add", d.add("Abs", [y], y.shape), d.constant(0.5))
    if d.chance(0.3):
        positive = d.add("Pow", [positive, d.constant(d.one_of(2, 0.5, -1, 3, 1.5))], y.shape)
    return d.add("Div", [x, positive], x.shape)


def outer(d):
    x, size = d.of_rank(1, 2, 3), d.size()
    shape = (*x.shape, size if is_small((*x.shape, size)) else 1)
    column = d.add("Unsqueeze", [x, d.integers(-1)], (*x.shape, 1), x.exact)
    return d.add(d.one_of("Add", "Mul"), [column, d.weights(shape[-1:])], shape)


def choose(d):
    x = d.pick()
    key = x if x.exact else d.input(x.shape)
    test = d.add(d.one_of("Less", "GreaterOrEqual"), [key, d.constant(0.25)], x.shape)
    if d.chance(0.3):
        test = d.add("Or", [d.add("Not", [test], x.shape), d.add("IsNaN", [key], x.shape)], x.shape)
    return d.add("Where", [test, x, d.companion(x.shape)], x.shape)


def whole_numbers(d):
    shape, dtype = d.pick().shape, d.one_of(np.int64, np.int32, np.int8)
    x = d.input(shape, dtype)
    for _ in range(d.one_of(1, 2, 3)):
        op_type = d.one_of("Add", "Mul", "Sub", "Max", "Div", "Mod")
        x = d.add(op_type, [x, d.constant(d.one_of(2, -3, -1), dtype)], shape)
    return d.add("Cast", [x], shape, True, to=1 if d.dtype is np.float32 else 11)


def transpose(d, x=None):
    x = x or d.of_rank(2, 3, 4)
    order = d.random.sample(range(x.rank), x.rank)
    return d.add("Transpose", [x], [x.shape[axis] for axis in order], x.exact, perm=order)


def view(d):
    x = d.pick()
    axis = d.random.randint(0, x.rank)
    if x.shape[axis : axis + 1] == (1,):
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return d.add("Squeeze", [x, d.integers(axis)], shape, x.exact)
    if x.rank > 3 or d.chance(0.3):
        return d.add("Identity", [x], x.shape, x.exact)
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return d.add("Unsqueeze", [x, d.integers(axis)], shape, x.exact)


def reshape(d):
    """To its own sizes in another order, read from its shape as exporters do."""
    x = d.of_rank(2, 3, 4)
    order = d.random.sample(range(x.rank), x.rank)
    sizes = d.add("Gather", [d.add("Shape", [x], ()), d.integers(*order)], ())
    return d.add("Reshape", [x, sizes], [x.shape[axis] for axis in order], x.exact, allowzero=1)


def flatten(d):
    x = d.pick(lambda x: x.rank > 1 and is_fixed(x.shape[1:]), lambda: (d.size(), 3, 5))
    return d.add("Flatten", [x], (x.shape[0], math.prod(x.shape[1:])), x.exact)


def _along_a_fixed_axis(d):
    def axes(x):
        return [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size]

    x = d.pick(axes, lambda: (d.size(), d.size(fixed=True, empty=False)))
    axis = d.one_of(*axes(x))
    return x, axis, x.shape[axis], lambda *sizes: (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def cut(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    start, step = d.random.randint(0, size - 1), d.one_of(1, 1, 2, -1)
    stop = d.one_of(size + 5, d.random.randint(0, size))
    bounds = map(d.integers, (start, stop, axis - d.one_of(0, x.rank), step))
    return d.add("Slice", [x, *bounds], resized(len(range(size)[start:stop:step])), x.exact)


def split(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    first = d.random.randint(0, size)
    head = d.add("Split", [x, d.integers(first, size - first)], resized(first), x.exact, axis=axis)
    d.pool.append(head._replace(name=f"{head.name}b", shape=resized(size - first)))
    d.nodes[-1].output.append(d.pool[-1].name)
    return head


def join(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    other = d.one_of(x, d.weights(resized(d.one_of(1, 3, 0))))
    shape = resized(size + other.shape[axis])
    return d.add("Concat", d.one_of([x, other], [other, x]), shape, x.exact, axis=axis)


def gather(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    indices = d.numbers.integers(-size, size, d.one_of((), (1,), (3,), (0,)))
    shape = resized(*indices.shape)
    return d.add("Gather", [x, d.constant(indices, np.int64)], shape, x.exact, axis=axis)


def pad(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    pads = [0] * (2 * x.rank)
    pads[axis :: x.rank] = before, after = d.one_of(1, 0, 2), d.one_of(0, 1)
    return d.add("Pad", [x, d.integers(*pads)], resized(before + size + after), x.exact)


def expand(d):
    x = d.pick(lambda x: x.rank < 4 and is_small((*x.shape, 3)), lambda: (d.size(), 1))
    shape = (d.one_of(1, 3), *x.shape)
    return d.add("Expand", [x, d.integers(shape[0], *[1] * x.rank)], shape, x.exact)


def reduce(d):
    x, keep = d.of_rank(1, 2, 3, 4), d.one_of(1, 0)
    axes = d.random.sample(range(x.rank), d.random.randint(1, min(x.rank, 2)))
    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes]
    op_type = d.one_of("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    return d.add(op_type, [x, d.integers(*axes)], shape, keepdims=keep)


def softmax(d):
    x = d.of_rank(1, 2, 3, 4)
    axis = d.one_of(-1, d.random.randint(0, x.rank - 1))
    return d.add(d.one_of("Softmax", "LogSoftmax"), [x], x.shape, axis=axis)


def normalize(d):
    x = d.pick(lambda x: x.rank > 1 and not {0, "n"} & set(x.shape[-2:]), lambda: (d.size(), 5, 9))
    axis = d.one_of(-1, -2)
    parameters = [d.weights(x.shape[axis:]) for _ in range(d.one_of(2, 1))]
    return d.add("LayerNormalization", [x, *parameters], x.shape, axis=axis, epsilon=0.05)


def accumulate(d):
    x = d.of_rank(1, 2, 3)
    axis = d.constant(d.random.randint(0, x.rank - 1), np.int64)
    return d.add("CumSum", [x, axis], x.shape, reverse=d.one_of(0, 1), exclusive=d.one_of(0, 1))


def repeat(d):
    x, axis, size, resized = _along_a_fixed_axis(d)
    counts = [2 if one == axis else 1 for one in range(x.rank)]
    return d.add("Tile", [x, d.integers(*counts)], resized(2 * size), x.exact)


def loop(d):
    """Two carried values that change places, and one that the body reads from outside."""
    x, label = d.pick(), f"loop{len(d.nodes)}"
    count, go, a, b, total, bent = (f"{label}{name}" for name in ("i", "go", "a", "b", "s", "t"))
    nodes = [node("Add", f"{a} {d.companion(x.shape).name}", total), node("Tanh", total, bent)]
    nodes += [node("Identity", name, f"{name}2") for name in (go, b)]
    carried = dict.fromkeys((a, b), (d.dtype, [None] * x.rank))
    body = graph(nodes, {count: (np.int64, []), go: (bool, [])} | carried, f"{go}2 {b}2 {bent}")
    trips = d.constant(d.one_of(3, 1, 0), np.int64)
    first = d.add("Loop", [trips, d.constant(True, bool), x, x], x.shape, body=body)
    d.nodes[-1].output.append(f"{first.name}b")
    return first


def branch(d):
    x, label = d.pick(), f"arm{len(d.nodes)}"
    taken = node(d.one_of("Neg", "Identity"), x.name, f"{label}t")
    other = node("Add", f"{x.name} {d.companion(x.shape).name}", f"{label}e")
    arms = {
        "then_branch": graph(taken, outputs=f"{label}t"),
        "else_branch": graph(other, outputs=f"{label}e"),
    }
    flag = d.constant(d.chance(0.5), bool) if d.chance(0.3) else d.input((), bool)
    return d.add("If", [flag], x.shape, **arms)


def stage(d):
    """A value that is sized by data, across which every other value must live."""
    x = d.pick()
    found = d.add("NonZero", [d.input((d.size(),), bool)], ())
    count = d.add("Cast", [d.add("Size", [found], ())], (), to=1 if d.dtype is np.float32 else 11)
    return d.add("Sub", [x, count], x.shape)


STEPS = (unary, binary, view, clip, divide, outer, choose, whole_numbers, transpose, reshape)
STEPS += (flatten, cut, split, join, gather, pad, expand, reduce, softmax, branch, stage)
STEPS += (normalize, accumulate, repeat, loop, *INDEXING_STEPS)
