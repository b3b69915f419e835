"""Steps whose sizes come from Shape or from feeds. Most end in an output of their own."""

import numpy as np
from onnx import TensorProto

from tests.fuzz.drafts import Value
from tests.support import graph, node


def _size_of(d, x, axis):
    """One of x's sizes as a vector, at times after some arithmetic."""
    size = d.add("Shape", [x], (1,), start=axis, end=axis + 1)
    for _ in range(d.one_of(0, 1, 1, 2)):
        other = d.integers(d.one_of(1, 2, 3, 8))
        size = d.add(d.one_of("Add", "Mul", "Div", "Mod", "Max", "Min"), [size, other], (1,))
    if d.chance(0.15):
        narrow = d.add("Cast", [size], (1,), to=TensorProto.INT32)
        size = d.add("Cast", [narrow], (1,), to=TensorProto.INT64)
    return size


def _some_size(d):
    if d.chance(0.2):
        return d.add("Abs", [d.input((1,), np.int64)], (1,))
    x = d.of_rank(1, 2, 3)
    return _size_of(d, x, d.random.randrange(x.rank))


def _ending(d, value):
    """Some work on a value whose shape the draft cannot spell."""
    for op_type in d.random.sample(["Neg", "Relu", "Tanh"], d.one_of(0, 1, 2)):
        value = d.add(op_type, [value], ())
    d.outputs.append(value)
    if d.chance(0.3):
        d.outputs.append(d.add("Shape", [value], ()))
    return d.pick()


def slice_by_sizes(d):
    x = d.of_rank(1, 2, 3) if d.chance(0.7) else d.constant(d.numbers.normal(size=(40, 3)))
    bounds = [_some_size(d) if d.chance(0.6) else d.integers(n) for n in (0, d.one_of(-1, 99))]
    axis = d.integers(d.random.randrange(x.rank))
    return _ending(d, d.add("Slice", [x, *bounds, axis, d.integers(d.one_of(1, 1, 2))], ()))


def pad_by_sizes(d):
    x = d.of_rank(1, 2, 3)
    pads = d.add("Concat", [_some_size(d), d.integers(1)], (2,), axis=0)
    axis = d.integers(d.random.randrange(x.rank))
    return _ending(d, d.add("Pad", [x, pads, Value("", ()), axis], ()))


def count_to_a_size(d):
    limit = d.add("Squeeze", [_some_size(d)], ())
    start, step = (d.constant(number, np.int64) for number in (d.one_of(0, 2), d.one_of(1, 3)))
    positions = d.add("Range", [start, limit, step], ())
    return _ending(d, d.add("Cast", [positions], (), to=TensorProto.FLOAT))


def fill_a_triangle(d):
    shape = d.add("Concat", [_some_size(d), _some_size(d)], (2,), axis=0)
    ones = d.add("ConstantOfShape", [shape], (), value=np.float32([1]))
    diagonal = d.add("Squeeze", [_some_size(d)], ())
    return _ending(d, d.add("Trilu", [ones, diagonal], (), upper=d.one_of(0, 1)))


def scale_by_a_size(d):
    x = d.pick()
    code = TensorProto.FLOAT if d.dtype == np.float32 else TensorProto.DOUBLE
    size = d.add("Cast", [d.add("Squeeze", [_some_size(d)], ())], (), to=code)
    return d.add("Mul", [x, d.add("Tanh", [size], ())], x.shape)


def append_to_a_cache(d):
    new = d.of_rank(2, 3, 4)
    axis = d.random.randrange(new.rank)
    shape = (*new.shape[:axis], d.one_of("n", "m"), *new.shape[axis + 1 :])
    return _ending(d, d.add("Concat", [d.input(shape), new], (), axis=axis))


def choose_a_length(d):
    x, name = d.of_rank(1, 2, 3), f"arm{len(d.nodes)}"
    longer = graph(node("Concat", f"{x.name} {x.name}", f"{name}a", axis=0), outputs=f"{name}a")
    same = graph(node("Neg", x.name, f"{name}b"), outputs=f"{name}b")
    flag = d.input((), bool)
    flag = d.add("Not", [flag], ()) if d.chance(0.5) else flag
    return _ending(d, d.add("If", [flag], (), then_branch=longer, else_branch=same))


def scan(d):
    x, name = d.of_rank(1, 2, 3), f"scan{len(d.nodes)}"
    axis = d.random.randrange(x.rank)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    nodes = [
        node("Add", f"{name}s {name}x", f"{name}a"),
        node("Tanh", f"{name}a", f"{name}t"),
        node("Mul", f"{name}s {name}x", f"{name}y"),
    ]
    inputs = dict.fromkeys([f"{name}s", f"{name}x"], (d.dtype, None))
    body, first = graph(nodes, inputs, f"{name}t {name}y"), d.input(shape)
    walks = {
        "scan_input_axes": [axis],
        "scan_output_axes": [axis],
        "scan_input_directions": [d.one_of(0, 1)],
        "scan_output_directions": [d.one_of(0, 1)],
    }
    ends = (f"{first.name} {x.name}", f"{name}last {name}all")
    d.nodes.append(node("Scan", *ends, body=body, num_scan_inputs=1, **walks))
    d.outputs.append(Value(f"{name}last", shape))
    return Value(f"{name}all", x.shape)


SIZED_STEPS = (slice_by_sizes, pad_by_sizes, count_to_a_size, fill_a_triangle, scale_by_a_size)
SIZED_STEPS += (append_to_a_cache, choose_a_length, scan)
