import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import dataflow as ort
from tests.support import model, node, normal

PROTO = model([node("Neg", "x", "y"), node("Abs", "x", "z")], {"x": ["n", 3]}, "y z")
wrap = ort.OrtValue.ortvalue_from_numpy


@pytest.fixture
def session(engine):
    return ort.InferenceSession(PROTO, engine=engine)


def test_bound_memory_is_read_and_written_on_each_run(session):
    binding, x, y = session.io_binding(), normal(2, 3), normal(2, 3, seed=1)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, -x)
        copies = binding.copy_outputs_to_cpu()
        np.testing.assert_array_equal(copies, [abs(x), -x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data != copies[1].ctypes.data


def test_an_output_may_be_bound_over_an_input(session):
    binding, x = session.io_binding(), normal(2, 3)
    state = wrap(x.copy())
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for sign in (-1, 1, -1):
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(state.numpy(), sign * x)


def test_an_output_without_memory_follows_the_inputs_shape(session):
    binding = session.io_binding()
    binding.bind_output("y")
    binding.bind_input("x", "cpu", 0, np.float32, [0, 3], 0)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0, 3]
    binding.bind_cpu_input("x", normal(4, 3))
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [4, 3]


def test_a_binding_that_does_not_fit_is_refused_and_nothing_is_written(session):
    binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_cpu_input("x", normal(2, 3))
    with pytest.raises(ort.FeedError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", wrap(y))
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32))
    with pytest.raises(ort.FeedError, match=r"'z' is float32\[2, 3\], but .* float32\[1, 3\]"):
        session.run_with_iobinding(binding)
    assert not y.any()
    for message, arguments in {
        "no input 'w'": ("w", "cpu", 0, np.float32, [2, 3], y.ctypes.data),
        "only 'cpu'": ("x", "cuda", 0, np.float32, [2, 3], y.ctypes.data),
        "buffer_ptr is 0": ("x", "cpu", 0, np.float32, [2, 3], 0),
        "negative size": ("x", "cpu", 0, np.float32, [-1, 3], y.ctypes.data),
        "raw memory": ("x", "cpu", 0, object, [1], y.ctypes.data),
        "no element type": ("x", "cpu", 0, 999, [1], y.ctypes.data),
    }.items():
        with pytest.raises(ort.FeedError, match=message):
            binding.bind_input(*arguments)


def test_values_are_fed_and_returned(session):
    x = normal(2, 3)
    np.testing.assert_array_equal(session.run(["y"], {"x": wrap(x)}), [-x])
    (y,) = session.run_with_ort_values(["y"], {"x": wrap(x)})
    np.testing.assert_array_equal(np.from_dlpack(y), -x)


@pytest.mark.parametrize("x", [normal(2, 3), np.array(3, np.int64), np.array([True])])
def test_a_value_describes_itself_as_onnxruntimes_does(x):
    ours, theirs = wrap(x), pytest.importorskip("onnxruntime").OrtValue.ortvalue_from_numpy(x)
    names = ("shape", "data_type", "element_type", "tensor_size_in_bytes", "device_name")
    for name in (*names, "data_ptr", "has_value", "is_tensor", "is_tensor_sequence"):
        assert getattr(ours, name)() == getattr(theirs, name)(), name


def test_a_value_shares_its_array():
    bits = np.zeros(2, np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    value.update_inplace(np.array([1, -2], ml_dtypes.bfloat16))
    assert bits.tolist() == [0x3F80, 0xC000]
    with pytest.raises(ort.FeedError, match=r"holds bfloat16\[2\]; got float32\[2\]"):
        value.update_inplace(normal(2))
