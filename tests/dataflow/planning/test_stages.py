"""Once a model is planned, no size, count or loop takes a call back to Python."""

import numpy as np
import pytest

import dataflow
from tensor_map.dtypes import dtype_code
from tests import guards
from tests.support import assert_same, check, normal, parsed, python_calls_in, reference_session


def assert_stays_native(proto, make_feeds, warm_up, later):
    session, reference = dataflow.InferenceSession(proto, engine="native"), reference_session(proto)
    for size in warm_up:
        session.run(None, make_feeds(size))
    for size in later:
        feeds = make_feeds(size)
        assert python_calls_in(session.run, None, feeds) == ["run"], size
        assert_same(session.run(None, feeds), reference.run(None, feeds), 1e-4)


def plan_count(session):
    return sum(len(session._main.planner.stages_at(place)) for place in range(1000))


def test_a_servers_batches_run_no_python():
    text = "g (float[n, 8] x) => (y) { a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, v) }"
    proto = parsed(text, w=normal(8, 20), v=normal(20, 3))
    sizes = np.random.default_rng(0).permutation(np.arange(1, 100)).tolist()
    assert_stays_native(proto, lambda n: {"x": normal(n, 8)}, [100], sizes)


def test_one_row_first_plans_for_many_too():
    proto = parsed("g (float[n, 8] x) => (y) { a = MatMul(x, w)  y = Softmax(a) }", w=normal(8, 5))
    session = dataflow.InferenceSession(proto, threads=1)
    for rows in (1, 7, 300, 2):
        session.run(None, {"x": normal(rows, 8)})
    assert plan_count(session) == 1


BARRIERS = {
    "NonZero": "m = Greater(x, limit)  y = NonZero(m)",
    "Compress": "m = Greater(x, limit)  y = Compress(x, m)",
    "Unique": "r = Min(x, limit)  y, i, j, c = Unique(r)",
    "TopK": "y, i = TopK(x, k)",
    "Slice": "y = Slice(x, one, k)",
    "Range": "s = Squeeze(k)  y = Range(zero, s, s)",
    "float Range": "f = Cast <to = 1> (k)  s = Squeeze(f)  y = Range(half, s, half)",
    "Reshape": "t = Tile(x, k)  shape = Concat <axis = 0> (k, rest)  y = Reshape(t, shape)",
    "Expand": "shape = Concat <axis = 0> (k, one)  y = Expand(x, shape)",
    "NonMaxSuppression": "s = Unsqueeze(x, axes)  y = NonMaxSuppression(boxes, s, k, half, limit)",
}


@pytest.mark.parametrize("steps", BARRIERS.values(), ids=BARRIERS)
def test_a_size_that_follows_the_data_runs_no_python(steps):
    counting = "p = Greater(x, limit)  q = Cast <to = 7> (p)  k = ReduceSum(q)"
    constants = {"one": [1], "zero": 0, "rest": [-1], "half": np.float32(0.5), "axes": [0, 1]}
    text = f"g (float[50] x, float limit) => (y) {{ {counting}  {steps} }}"
    proto = parsed(text, **constants, boxes=normal(1, 50, 4))

    def feeds(count):
        return {"x": np.arange(50, dtype=np.float32), "limit": np.array(49.5 - count, np.float32)}

    assert_stays_native(proto, feeds, [50, 1, 2, 30], [7, 1, 49, 2, 20, 3])


@pytest.mark.parametrize("all_counts_first", [False, True])
def test_plans_grow_with_the_barriers_and_not_with_their_combinations(all_counts_first, engine):
    each = range(12)
    finding = [f"m{n} = Gather(masks, at{n})  f{n} = NonZero(m{n})" for n in each]
    using = [f"t{n} = Transpose(f{n})  g{n} = GatherND(x, t{n})  p{n} = Exp(g{n})" for n in each]
    pairs = [line for pair in zip(finding, using, strict=True) for line in pair]
    steps = "  ".join(finding + using if all_counts_first else pairs)
    parts = ", ".join(f"p{n}" for n in each)
    text = f"""g (float[4, 3] x, bool[12, 4] masks) => (y) {{ {steps}
        y = Concat <axis = 0> ({parts}) }}"""
    session = dataflow.InferenceSession(parsed(text, **{f"at{n}": n for n in each}), engine=engine)
    x = normal(4, 3)
    for masks in np.random.default_rng(0).random((100, 12, 4)) < 0.25:
        want = np.concatenate([np.exp(x[mask]) for mask in masks])
        assert_same(session.run(None, {"x": x, "masks": masks}), [want])
    assert plan_count(session) <= 5 * 12


HEAD = "body = b (int64 i, bool go, float[?, 2] a"
LOOPS = {
    "a carried value grows": f"""y = Loop(n, , x) <{HEAD}) => (on, c) {{
        on = Identity(go)  t = Tanh(x)  c = Concat <axis = 0> (a, t) }}>""",
    "it stops early and scans": f"""last, y = Loop(many, , x) <{HEAD}) => (on, c, item) {{
        on = Less(i, n)  c = Tanh(a)  item = Neg(a) }}>""",
    "it slices at its counter": f"""last, y = Loop(n, , x) <{HEAD}) => (on, c, item) {{
        on = Identity(go)  c = Identity(a)  u = Unsqueeze(i, first)  k = Mod(u, four)
        bag = Slice(x, first, k)  item = ReduceSum(bag, first) }}>""",
    **{
        f"it collects a sequence: {settings}": f"""none = SequenceEmpty()
        last, items = Loop(n, , x, none) <{HEAD}, seq(float[?, ?]) s) => (on, c, t) {{
            on = Identity(go)  c = Tanh(a)  t = SequenceInsert(s, c) }}>
        y = ConcatFromSequence <{settings}> (items)"""
        for settings in ("axis = 0", "axis = -1", "axis = 1, new_axis = 1")
    },
}


@pytest.mark.parametrize("steps", LOOPS.values(), ids=LOOPS)
def test_a_loop_iterates_natively(steps):
    proto = parsed(
        f"g (int64 n, float[3, 2] x) => (y) {{ {steps} }}", many=10**6, first=[0], four=[4]
    )
    later = [1, 2, 3, 17, 64, 65, 5]
    assert_stays_native(proto, lambda n: {"n": np.array(n), "x": normal(3, 2)}, [70, 1], later)


def test_arms_of_different_shapes_run_natively():
    text = """g (float[n] x) => (y) { s = ReduceSum <keepdims = 0> (x)  c = Greater(s, zero)
        r = If(c) <then_branch = t () => (a) { m = Greater(x, zero)  a = Compress(x, m) },
                   else_branch = e () => (b) { b = Concat <axis = 0> (x, x) }>
        y = Neg(r) }"""
    proto = parsed(text, zero=np.float32(0))

    def feeds(size):
        return {"x": np.arange(abs(size), dtype=np.float32) * size + size}

    assert_stays_native(proto, feeds, [30, -30], [4, -4, 9, -17, 1])


def test_text_and_maps_of_any_batch_run_no_python():
    text = """g (string[n, 1] t, float[n, 2] x) => (y, z) {
        both = Concat <axis = 1> (t, t)  z = Reshape(both, flat)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 4]> (x) }"""
    proto = parsed(text, flat=[-1])
    proto.opset_import.add(domain="ai.onnx.ml", version=3)

    def feeds(size):
        return {"t": np.array([[str(n)] for n in range(size)], object), "x": normal(size, 2)}

    assert_stays_native(proto, feeds, [40], [3, 1, 39, 12])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint64, bool])
@pytest.mark.parametrize(
    "settings", ["sorted = 0", "sorted = 1", "axis = 1, sorted = 0", "axis = -1"]
)
def test_unique_and_non_zero_agree_with_their_numpy_steps(dtype, settings):
    x = np.random.default_rng(0).integers(-1, 2, (2, 37, 2)).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[::11], x.flat[::7] = np.nan, -0.0
    proto = parsed(f"""g (float[a, b, c] x) => (u, i, j, c, z) {{
        u, i, j, c = Unique <{settings}> (x)  z = NonZero(x) }}""")
    proto.graph.input[0].type.tensor_type.elem_type = dtype_code(x.dtype)
    oracle = dataflow.InferenceSession(proto, engine="numpy", optimize=False)
    session = dataflow.InferenceSession(proto, engine="native")
    for part in (x, x[:, :1], x[:1, :9], x[:, :0]):
        assert_same(session.run(None, {"x": part}), oracle.run(None, {"x": part}))


@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare"])
@pytest.mark.parametrize(("shape", "axes"), [((0, 20), [0]), ((3, 0), [1]), ((0, 3, 2), [0, 2])])
def test_the_sum_of_an_empty_bag_is_native(op_type, shape, axes):
    proto = parsed(f"g (float{list(shape)} x) => (y) {{ y = {op_type}(x, axes) }}", axes=axes)
    feeds = {"x": normal(*shape)}
    with pytest.MonkeyPatch.context() as patch:
        guards.guard_buffers(patch, "end")
        check(proto, feeds, want=[feeds["x"].sum(tuple(axes), keepdims=True)], native=True)
