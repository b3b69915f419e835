import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import dataflow
from dataflow import ExecutionError, ModelError, ShapeError
from tests.support import assert_same, graph, model, node, normal

X = {"x": normal(2, 4)}


def dense():
    return model(node("MatMul", "x kernel", name="layer"), X, constants={"kernel": normal(4, 3)})


def archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("model/data.pkl", "")
    return buffer.getvalue()


FILES = {
    "empty": b"",
    "cut off": dense().SerializeToString()[:70],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": b"\xef\xbb\xbf\n\n<!DOCTYPE html><html></html>",
    "zip archive, such as a PyTorch": archive(),
    "pickle, such as a PyTorch": pickle.dumps({"weight": [1.0]}),
    "safetensors": b"\x10\0\0\0\0\0\0\0" + b'{"weight":{}}',
    "JSON": b'{"error": "not found"}',
    "gzip": gzip.compress(dense().SerializeToString()),
    "zeros": bytes(100),
    "not an ONNX model": b"Entry not found",
}


@pytest.mark.parametrize("cause", FILES)
def test_a_file_that_is_no_model_is_named_for_what_it_is(cause, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(FILES[cause])
    with pytest.raises(ModelError, match=f"model.onnx' .*{cause}"):
        dataflow.InferenceSession(path)
    with pytest.raises(ModelError, match=cause):
        dataflow.InferenceSession(FILES[cause])


def test_a_file_cut_anywhere_is_refused():
    data = dense().SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(ModelError, match="cut off"):
            dataflow.InferenceSession(data[:length])


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.onnx", "No such file"), ("", "directory"), ("a\0b", "null")]
)
def test_a_path_that_cannot_be_read(name, cause, tmp_path):
    with pytest.raises(ModelError, match=f"cannot read .*{cause}"):
        dataflow.InferenceSession(f"{tmp_path}/{name}")


def with_kernel(**fields):
    proto = dense()
    fields = {"dims": [4, 3], "data_type": TensorProto.FLOAT, **fields}
    proto.graph.initializer[0].CopyFrom(TensorProto(name="kernel", **fields))
    return proto


def with_sparse_kernel(indices):
    proto = model(node("MatMul", "x kernel"), X)
    values = numpy_helper.from_array(np.float32([5, 7]), "kernel")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [4, 3])
    proto.graph.sparse_initializer.append(sparse)
    return proto


def changed(proto, change):
    change(proto.graph)
    return proto


def with_attributes(*attributes):
    proto = model(node("Softmax", "x", name="soft"), X)
    return changed(proto, lambda body: body.node[0].attribute.extend(attributes))


def on(dtype, op_type, inputs="x", **attributes):
    return model(node(op_type, inputs, name="culprit", **attributes), {"x": (dtype, [2, 4])})


MODELS = [
    (model(node("Add", "x bias", name="add"), X), "'add' reads 'bias', which is never defined"),
    (model(node("Neg", "x"), X, "z"), "output 'z' is never defined"),
    (model(node("Neg", "x"), X, ""), "no outputs"),
    (model([node("Neg", "x"), node("Abs", "x")], X), "'y', which is already defined"),
    (model([node("Add", "x y", "a", name="front"), node("Neg", "a")], X), "cycle.*'front'"),
    (model(node("Neg", "y", name="own"), X), "cycle.*'own'"),
    (model(node("Neg", "x"), X, opset=97), "opset 97"),
    (model(node("Swizzle", "x", domain="acme", name="s3"), X), "acme.Swizzle.*'s3'"),
    (model(node("Add", "x", name="add"), X), "'add': input 1 .* is required"),
    (model(node("Neg", "x x", name="neg"), X), "'neg': it has 2 inputs"),
    (model(node("Sum", "x - x", name="sum"), X), "'sum': one of its inputs .* is omitted"),
    (model(node("Neg", "x", "y z", name="neg"), X, "y z"), "'neg': it has 2 outputs"),
    (model(node("Cast", "x", name="cast"), X), "'cast': attribute 'to' is required"),
    (changed(dense(), lambda g: g.input.append(g.input[0])), "input 'x' is defined twice"),
    (
        changed(dense(), lambda g: setattr(g.input[0].type.tensor_type, "elem_type", 99)),
        "'x': 99 is not an ONNX element type",
    ),
    (with_attributes(helper.make_attribute("axis", "last")), "'soft': attribute 'axis' is 'last'"),
    (with_attributes(helper.make_attribute("axis", 2)), "'soft': axis 2 is out of range"),
    (with_attributes(helper.make_attribute("colour", 1)), "'soft': attribute 'colour'"),
    (with_attributes(AttributeProto(name="axis")), "'soft': attribute 'axis': it has a type"),
    (with_attributes(*(helper.make_attribute("axis", n) for n in (0, 1))), "'axis' twice"),
    (with_kernel(raw_data=bytes(24)), "'kernel': it holds 24 bytes.* 48 bytes"),
    (with_kernel(float_data=[1, 2]), r"'kernel': its data does not fit .*float32\[4, 3\]"),
    (with_kernel(data_type=TensorProto.INT4, raw_data=bytes(2)), "holds 2 bytes.* 6 bytes"),
    (with_kernel(data_type=TensorProto.STRING, raw_data=bytes(96)), "'kernel': its data"),
    (with_kernel(dims=[-4, -3], raw_data=bytes(48)), r"'kernel': its shape is \[-4, -3\]"),
    (with_kernel(data_type=0), "'kernel': 0 is not an ONNX element type"),
    (with_kernel(dims=[5, 3], raw_data=bytes(60)), r"'layer'.*float32\[2,4\].*float32\[5,3\]"),
    (with_sparse_kernel([1, 12]), "'kernel': its indices do not fit"),
    (with_sparse_kernel([1, -1]), "'kernel': its indices do not fit"),
    (with_sparse_kernel([[0, 1], [0, 3]]), "'kernel': its indices do not fit"),
    (with_sparse_kernel([1]), r"'kernel': it has \[2\] values for \[1\] indices"),
    (with_kernel(data_type=TensorProto.DOUBLE, raw_data=bytes(96)), "are float32 and float64"),
    (on(object, "Add", "x x"), r"'culprit': input 0 \(A\) cannot be string"),
    (on(bool, "MatMul", "x x"), "'culprit': input 0 .* cannot be bool"),
    (on(np.int64, "Softmax"), "'culprit'.* cannot be int64: the operator takes .*float32"),
    (on(np.float32, "And", "x x"), "'culprit'.* cannot be float32: the operator takes bool"),
    (on(np.float32, "Gather", "x x"), r"'culprit': input 1 \(indices\) cannot be float32"),
    (on(np.uint8, "Neg"), "'culprit'.* cannot be uint8"),
    (on(np.int32, "Mish"), "'culprit'.* cannot be int32"),
    (
        model(node("Reshape", "x to", name="many"), X, constants={"to": [8] + [1] * 70}),
        "'many': its output would have 71 axes",
    ),
    (
        model(node("ConstantOfShape", "to", name="fill"), constants={"to": [0, 2**62, 2**62]}),
        "'fill': its output would have sizes too large",
    ),
    (
        model(
            node("If", "flag", then_branch=graph(node("Neg", "lost")), else_branch=graph([])),
            {"flag": (bool, [])},
        ),
        "never defined",
    ),
    (model(node("Cast", "x", to="IT32"), X, opset=5), "'IT32' is not an ONNX element type"),
    (model(node("RegexFullMatch", "x", pattern=b"\xea"), {"x": (object, [1])}), "is not UTF-8"),
    (
        model(
            node("Scan", "x", body=graph(node("Neg", "a"), {"a": [4]}), num_scan_inputs=2**40), X
        ),
        "num_scan_inputs is 1099511627776",
    ),
]


@pytest.mark.parametrize(("proto", "cause"), MODELS, ids=[cause for _, cause in MODELS])
def test_a_broken_model_is_refused_with_the_cause_and_the_place(proto, cause, engine):
    with pytest.raises((ModelError, ShapeError), match=cause):
        dataflow.InferenceSession(proto, engine=engine)


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [3, 2]]])
def test_a_sparse_tensor_takes_flat_indices_or_coordinates(indices):
    got = dataflow.InferenceSession(with_sparse_kernel(indices)).run(["kernel"], X)
    assert_same(got, [np.float32([[0, 5, 0], [0, 0, 0], [0, 0, 0], [0, 0, 7]])])


@pytest.mark.parametrize(
    "one",
    [
        node("StringNormalizer", "x", domain="com.microsoft"),
        node("Trilu", "x", domain="com.microsoft"),
        node("GatherND", "x x", domain="com.microsoft"),
        node("DynamicSlice", "x x x"),
        node("ConstantFill", "x"),
    ],
    ids=lambda one: one.op_type,
)
def test_a_sequence_given_to_an_operator_without_a_schema(one):
    proto = model(one, opset=9, domains={"com.microsoft": 1})
    proto.graph.input.append(helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, None))
    with pytest.raises(ModelError, match=r"input 0 \('x'\) must be a tensor"):
        dataflow.InferenceSession(proto)


def test_a_sequence_where_a_tensor_belongs():
    proto = model(node("Neg", "x", name="neg"))
    proto.graph.input.append(helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, None))
    with pytest.raises(ModelError, match=r"'neg': input 0 \(X\) must be a tensor"):
        dataflow.InferenceSession(proto)


def test_a_type_that_a_later_opset_allows_is_taken(engine):
    proto = model(node("Equal", "x x"), X, opset=9)
    assert dataflow.InferenceSession(proto, engine=engine).run(None, X)[0].all()


def test_a_stored_bool_is_true_whatever_its_byte(engine):
    proto = model(node("And", "x stored"), {"x": (bool, [3])})
    proto.graph.initializer.add(name="stored", dims=[3], data_type=9, raw_data=b"\0\1\2")
    got = dataflow.InferenceSession(proto, engine=engine).run(None, {"x": [True] * 3})
    assert got[0].view(np.uint8).tolist() == [0, 1, 1]


def test_names_that_are_not_utf8_still_link(engine):
    data = dense().SerializeToString().replace(b"kernel", b"ker\xffel").replace(b"lay", b"l\xffy")
    got = dataflow.InferenceSession(data, engine=engine).run(None, X)
    assert_same(got, [X["x"] @ normal(4, 3)])


def test_control_characters_in_names_are_escaped_in_errors():
    proto = model(node("Softmax", "x", name="a\x1b[2J", axis=5), {"x": ["n\x1b[2J"]})
    with pytest.raises(ShapeError) as raised:
        dataflow.InferenceSession(proto)
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("wrong", [50_256, 10, -11, -(2**63)])
def test_a_session_and_its_step_are_right_after_an_index_out_of_range(wrong, engine):
    table = normal(10, 4)
    nodes = [node("Gather", "table ids", "rows", name="embed"), node("Neg", "rows")]
    proto = model(nodes, {"ids": (np.int64, ["n"])}, constants={"table": table})
    session = dataflow.InferenceSession(proto, engine=engine)
    step = session.bind({"ids": [1, 2]})
    for _ in range(2):
        with pytest.raises(ExecutionError, match=f"'embed'.*{wrong}"):
            session.run(None, {"ids": np.int64([1, wrong])})
        assert_same(session.run(None, {"ids": np.int64([3, -1])}), [-table[[3, -1]]])
        step.inputs["ids"][1] = wrong
        with pytest.raises(ExecutionError, match="'embed'"):
            step()
        step.inputs["ids"][1] = 4
        step()
        assert_same(step.outputs["y"], -table[[1, 4]])


def test_a_session_is_right_after_sizes_that_do_not_fit(engine):
    proto = model(node("Reshape", "x to", name="frame"), {"x": ["n"]}, constants={"to": [-1, 4]})
    session = dataflow.InferenceSession(proto, engine=engine)
    for _ in range(2):
        with pytest.raises(ShapeError, match=r"'frame'.*10 elements"):
            session.run(None, {"x": normal(10)})
        assert_same(session.run(None, {"x": normal(8)}), [normal(8).reshape(2, 4)])


def test_a_failure_of_the_compiler_is_reported_as_ours(monkeypatch):
    from dataflow.native.context import LoweringContext

    def fail(*_):
        raise RuntimeError("LLVM IR parsing error")

    session = dataflow.InferenceSession(dense(), engine="native")
    with monkeypatch.context() as patch:
        patch.setattr(LoweringContext, "lower", fail)
        with pytest.raises(ExecutionError, match=r"while planning.*LLVM"):
            session.run(None, X)
    assert_same(session.run(None, X), [X["x"] @ normal(4, 3)])
