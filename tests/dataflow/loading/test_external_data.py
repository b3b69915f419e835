import contextlib
import os
import pickle
import sys

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import dataflow
from dataflow.sources import SuppliedModel
from tests.support import assert_same, model, node

WEIGHTS = np.float32([1, 2, 3])


def outside_the_file(name, **fields):
    tensor = TensorProto(name=name, dims=[3], data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(WEIGHTS.tobytes() if data is None else data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Windows makes links only for users with that privilege, and Wine only says that it did.
    with contextlib.suppress(*([OSError] if sys.platform == "win32" else [])):
        path.symlink_to(os.path.relpath(target, path.parent), os.path.isdir(target))
    if not os.path.islink(path):
        pytest.skip("symbolic links cannot be made here")
    return path


def save(path, **fields):
    proto = model(node("Neg", "w"))
    proto.graph.initializer.append(outside_the_file("w", **fields))
    return write(path, proto.SerializeToString())


def assert_loads(path):
    assert_same(dataflow.InferenceSession(path).run(None, {}), [-WEIGHTS])


def assert_refused(source, cause):
    with pytest.raises(dataflow.ModelError, match=f"tensor 'w': .*{cause}"):
        dataflow.InferenceSession(source)


def test_data_may_lie_in_a_subfolder_at_an_offset(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    write(folder / "deep" / "w.bin", b"12345" + WEIGHTS.tobytes() + b"67")
    assert_loads(save(folder / "a.onnx", location="deep/w.bin", offset=5, length=12))
    monkeypatch.chdir(folder / "deep")
    assert_loads("../a.onnx")


def test_data_may_lie_behind_a_link_inside_the_folder(tmp_path):
    folder = tmp_path / "model"
    link(folder / "alias", write(folder / "deep" / "w.bin"))
    assert_loads(save(folder / "a.onnx", location="./alias"))
    assert_loads(link(tmp_path / "linked", folder) / "a.onnx")


@pytest.mark.parametrize(
    "location",
    ["../w.bin", "deep/../../w.bin", "../model2/w.bin", "{root}/w.bin", "file", "folder/w.bin"],
)
def test_data_outside_the_folder_is_not_read(location, tmp_path):
    write(tmp_path / "model2" / "w.bin")
    write(tmp_path / "w.bin")
    if location in ("file", "folder/w.bin"):
        link(tmp_path / "model" / "file", tmp_path / "w.bin")
        link(tmp_path / "model" / "folder", tmp_path)
    path = save(tmp_path / "model" / "a.onnx", location=location.format(root=tmp_path))
    assert_refused(path, "outside the model's folder")


def test_a_model_and_its_data_may_link_into_one_other_folder(tmp_path):
    store, app = tmp_path / "store", tmp_path / "app"
    path = link(app / "a.onnx", save(store / "a.onnx", location="w.bin"))
    link(app / "w.bin", write(store / "w.bin"))
    assert_loads(path)
    assert_refused(save(app / "own.onnx", location="w.bin"), "outside")
    (app / "w.bin").unlink()
    link(app / "w.bin", write(tmp_path / "third" / "w.bin"))
    assert_refused(path, "outside")


def test_a_tensor_in_an_attribute_is_confined_too(tmp_path):
    write(tmp_path / "w.bin")
    proto = model(node("Constant", "", value=outside_the_file("w", location="../w.bin")))
    assert_refused(write(tmp_path / "model" / "a.onnx", proto.SerializeToString()), "outside")


@pytest.mark.parametrize("store", ["models--acme--net/blobs", "blobs/4f"])
def test_a_hugging_face_cache_loads_but_opens_no_other_door(store, tmp_path):
    repository = tmp_path / "models--acme--net"
    snapshot = repository / "snapshots" / "0a1b" / "onnx"
    link(snapshot / "w.bin", link(repository / "blobs" / "1", write(tmp_path / store / "4f00")))
    assert_loads(link(snapshot / "a.onnx", save(repository / "blobs" / "2", location="w.bin")))
    link(snapshot / "other", write(tmp_path / "models--acme--other" / "blobs" / "3"))
    for location in ("other", "../../../blobs/1"):
        assert_refused(save(snapshot / "b.onnx", location=location), "outside")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({"location": ""}, "is missing"),
        ({"location": "loop"}, "is missing"),
        ({"location": "pipe"}, "is missing"),
        ({"location": "a\0b"}, "is missing" if sys.platform == "win32" else "cannot be read"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"location": "w.bin", "offset": 4}, "cut off: it has 12 bytes of 16"),
        ({"location": "w.bin", "offset": -4}, "offset of its external data is '-4'"),
        ({"location": "w.bin", "length": 8}, "8 bytes long, but it takes 12"),
    ],
)
def test_data_that_cannot_be_had_is_explained(fields, cause, tmp_path):
    write(tmp_path / "w.bin")
    write(tmp_path / "pointer", b"version https://git-lfs.github.com/spec/v1\n")
    if fields["location"] == "loop":
        link(tmp_path / "loop", tmp_path / "loop")
    if fields["location"] == "pipe":
        if not hasattr(os, "mkfifo"):
            pytest.skip("Windows has no pipes among its files")
        os.mkfifo(tmp_path / "pipe")
    assert_refused(save(tmp_path / "a.onnx", **fields), cause)


def test_a_model_from_memory_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "w.bin").parent)
    data = save(tmp_path / "a.onnx", location="w.bin").read_bytes()
    assert_refused(data, "load the model from its path")


def test_packed_data_takes_only_its_own_bytes(tmp_path):
    proto = model(node("Identity", "w"))
    proto.graph.initializer.append(outside_the_file("w", location="w.bin"))
    proto.graph.initializer[0].data_type = TensorProto.UINT4
    write(tmp_path / "w.bin", b"\x21\x03")
    path = write(tmp_path / "a.onnx", proto.SerializeToString())
    (got,) = dataflow.InferenceSession(path).run(None, {})
    assert (numpy_helper.from_array(got).data_type, got.tolist()) == (TensorProto.UINT4, [1, 2, 3])


def test_a_model_in_memory_takes_its_data_from_a_buffer_or_a_folder(tmp_path):
    content = bytearray(b"12345" + WEIGHTS.tobytes())
    write(tmp_path / "w.bin", content)
    data = save(tmp_path / "a.onnx", location="w.bin", offset=5).read_bytes()
    assert_loads(SuppliedModel(data, folder=tmp_path))
    session = dataflow.InferenceSession(SuppliedModel(data, files={"./w.bin": content}))
    content[:] = b""
    assert_same(session.run(["w"], {}), [WEIGHTS])
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {}), [-WEIGHTS])
    assert_refused(SuppliedModel(data, files={"w.bin": b"123456"}), "has 6 bytes of 17")
    assert_refused(SuppliedModel(data, files={"other.bin": b""}), "cannot be found from memory")


def test_a_supplied_initializer_replaces_the_files_own(tmp_path):
    data = save(tmp_path / "a.onnx", location="never read").read_bytes()
    for source in (data, model(node("Neg", "w"), constants={"w": WEIGHTS * 5})):
        value = WEIGHTS.copy()
        session = dataflow.InferenceSession(SuppliedModel(source, {"w": value, "other": value}))
        value[:] = 0
        assert_same(session.run(["w"], {}), [WEIGHTS])
        assert_same(pickle.loads(pickle.dumps(session)).run(None, {}), [-WEIGHTS])
    assert_refused(SuppliedModel(data, {"w": WEIGHTS[:2]}), r"given for it is float32\[2\]")
    assert_refused(SuppliedModel(data, {"w": np.float64(WEIGHTS)}), "given for it is float64")
