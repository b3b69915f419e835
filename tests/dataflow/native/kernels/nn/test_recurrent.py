import numpy as np
import pytest

import dataflow
from dataflow.native.jit import compiler
from tests.support import assert_same, check, check_sizes, model, node, normal, reference_session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
cells = pytest.mark.parametrize(("op_type", "options"), CELLS, ids=str)


def recurrent(op_type, given="b h c", hidden=5, outputs=None, fed="", dtype=np.float32, **options):
    """A model with the optional inputs in `given`, and a maker of feeds. Weights are constant."""
    given, rows = set(given.split()), GATES[op_type] * hidden
    if op_type != "LSTM":
        given -= {"c", "p"}
    directions = 2 if options.get("direction") == "bidirectional" else 1
    shapes = {"w": (rows, 7), "r": (rows, hidden), "b": (2 * rows,), "p": (3 * hidden,)}
    weights = {
        name: (normal(directions, *shape) / hidden**0.5).astype(dtype)
        for name, shape in shapes.items()
        if name in {"w", "r", *given}
    }

    def feeds(steps, batch, lengths=None):
        values = {"x": normal(steps, batch, 7, dtype=dtype)}
        for seed, name in enumerate(sorted(given & {"h", "c"})):
            values[name] = normal(directions, batch, hidden, seed=seed, dtype=dtype)
        if options.get("layout"):
            values = {name: value.swapaxes(0, 1).copy() for name, value in values.items()}
        if "lengths" in given:
            values["lengths"] = np.array(lengths, np.int32)
        return values | {name: weights[name] for name in fed.split()}

    names = [name if name in given else "-" for name in ("b", "lengths", "h", "c", "p")]
    outputs = outputs or ("y y_h y_c" if op_type == "LSTM" else "y y_h")
    inputs = f"x w r {' '.join(names if op_type == 'LSTM' else names[:3])}"
    one = node(op_type, inputs, outputs, hidden_size=hidden, **options)
    declared = {n: (v.dtype, [None] * v.ndim) for n, v in feeds(1, 1, [1]).items()}
    constants = {name: value for name, value in weights.items() if name not in declared}
    return model(one, declared, outputs.replace("-", ""), constants), feeds


@cells
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("hidden", [1, 16, 37])
def test_any_length_batch_and_direction(op_type, options, direction, hidden):
    proto, feeds = recurrent(op_type, hidden=hidden, direction=direction, **options)
    check(proto, feeds(1, 1), feeds(4, 1), feeds(15, 7), native=True)


@cells
@pytest.mark.parametrize("given", ["", "b", "h", "c p", "b h c p"])
def test_optional_inputs(op_type, options, given):
    proto, feeds = recurrent(op_type, given, direction="bidirectional", **options)
    check(proto, feeds(3, 2), native=True)


def test_one_unit_with_peepholes_whose_gates_are_strided_columns():
    proto, feeds = recurrent("LSTM", "b h c p", hidden=1)
    check(proto, feeds(3, 2), feeds(2, 9))


@pytest.mark.parametrize("outputs", ["y", "- y_h", "- - y_c", "y - y_c"])
def test_optional_outputs(outputs):
    proto, feeds = recurrent("LSTM", outputs=outputs)
    check(proto, feeds(3, 2), native=True)


@cells
def test_each_sequence_runs_to_its_own_length(op_type, options):
    proto, feeds = recurrent(op_type, "b h c lengths", direction="bidirectional", **options)
    check(proto, feeds(5, 4, [5, 1, 3, 0]), feeds(5, 2, [2, 3]), native=True)


@cells
def test_batch_first_layout(op_type, options):
    settings = {"given": "b h c p lengths", "direction": "bidirectional", **options}
    proto, feeds = recurrent(op_type, **settings)
    y, *states = reference_session(proto).run(None, feeds(5, 3, [4, 5, 2]))
    want = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    proto, feeds = recurrent(op_type, layout=1, **settings)
    check(proto, feeds(5, 3, [4, 5, 2]), want=want, native=True)


@cells
def test_clip(op_type, options):
    proto, feeds = recurrent(op_type, "b h c p", clip=0.4, **options)
    check(proto, feeds(4, 2), native=True)


def test_coupled_input_and_forget_gates():
    proto, feeds = recurrent("LSTM", "b h c p", input_forget=1)
    check(proto, feeds(4, 2), native=True)


@pytest.mark.parametrize(
    ("op_type", "activations", "alphas", "betas"),
    [
        ("RNN", "Relu Softsign", [], []),
        ("RNN", "Affine ScaledTanh", [0.5, 1.5], [0.1, 0.7]),
        ("GRU", "HardSigmoid Elu Sigmoid Softplus", [], []),
        ("GRU", "Sigmoid ThresholdedRelu HardSigmoid tanh", [0.3, 0.1], [0.4]),
        ("LSTM", "Sigmoid LeakyRelu Tanh HardSigmoid Elu Relu", [0.2, 0.3, 0.6], [0.45]),
    ],
)
def test_activations_take_their_alphas_in_turn(op_type, activations, alphas, betas):
    numbers = {"activation_alpha": alphas, "activation_beta": betas}
    options = {name: values for name, values in numbers.items() if values}
    proto, feeds = recurrent(
        op_type, direction="bidirectional", activations=activations.split(), **options
    )
    check(proto, feeds(3, 2), native="Softplus" not in activations)


@cells
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float16, 5e-3)])
def test_other_floats(op_type, options, dtype, tolerance):
    proto, feeds = recurrent(op_type, **options)
    want = [one.astype(dtype) for one in reference_session(proto).run(None, feeds(3, 2))]
    proto, feeds = recurrent(op_type, dtype=dtype, **options)
    check(proto, feeds(3, 2), want=want, tolerance=tolerance, native=dtype is np.float64)


@cells
def test_weights_that_are_fed(op_type, options):
    proto, feeds = recurrent(op_type, fed="w r b", **options)
    first = feeds(3, 2)
    check(proto, first, first | {"r": -first["r"], "b": 2 * first["b"]})


@cells
def test_no_time_step_leaves_the_states(op_type, options):
    proto, feeds = recurrent(op_type, **options)
    given = feeds(0, 2)
    states = [given[name] for name in "hc" if name in given]
    check(proto, given, want=[np.zeros((0, 1, 2, 5), np.float32), *states])


@cells
def test_threads_share_the_batch(op_type, options):
    proto, feeds = recurrent(op_type, "b h c lengths", hidden=96, **options)
    given = feeds(40, 3, [40, 7, 31])
    got = dataflow.InferenceSession(proto, threads=4).run(None, given)
    assert_same(got, reference_session(proto).run(None, given))


def test_a_new_size_compiles_nothing():
    proto, feeds = recurrent("LSTM")
    session = dataflow.InferenceSession(proto, engine="native", threads=1)
    session.run(None, feeds(1, 1))
    before = len(compiler.compiled)
    session.run(None, feeds(30, 9))
    assert len(compiler.compiled) == before


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_out_of_range_is_an_error(engine, length):
    proto, feeds = recurrent("GRU", "lengths")
    with pytest.raises(dataflow.DataflowError, match=f"GRU.*sequence_lens holds {length}"):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds(3, 2, [1, length]))


@pytest.mark.parametrize("name", ["x", "w", "r", "b", "h", "c", "p", "lengths"])
def test_an_input_of_the_wrong_size_is_an_error(engine, name):
    proto, feeds = recurrent("LSTM", "b h c p lengths", fed="w r b p")
    given = feeds(3, 2, [1, 2])
    with pytest.raises(dataflow.DataflowError, match=r"LSTM.*has shape"):
        dataflow.InferenceSession(proto, engine=engine).run(
            None, given | {name: given[name][..., 1:]}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["Sigmoid", "Swish"]}, "'Swish' is not one of"),
        ({"activations": ["Sigmoid"]}, "1 activations"),
        ({"activations": ["Sigmoid", "ScaledTanh"]}, "needs an alpha"),
        ({"direction": "sideways"}, "direction"),
        ({"clip": -1.0}, "clip"),
    ],
)
def test_bad_attributes_are_refused(options, message):
    with pytest.raises(dataflow.DataflowError, match=message):
        dataflow.InferenceSession(recurrent("GRU", **options)[0])


def test_new_lengths_and_batches_need_no_new_plan():
    proto, feeds = recurrent("LSTM", direction="bidirectional")
    check_sizes(proto, [feeds(2, 3), feeds(3, 2)], [feeds(9, 4), feeds(2, 30)], engines=["native"])


@pytest.mark.parametrize("layout", [0, 1])
def test_a_large_batch_projects_its_inputs_step_by_step(layout):
    proto, feeds = recurrent("LSTM", "b h c lengths", direction="bidirectional", layout=layout)
    given = feeds(3, 29, np.arange(29) % 4)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, given)
    check(proto, given, want=want, native=True)
