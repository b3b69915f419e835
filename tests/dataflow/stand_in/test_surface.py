"""Every public name of onnxruntime is here, or is listed with the reason that it is not."""

import fnmatch
import sys

import pytest

import dataflow
from dataflow.stand_in.environment import VERSION

LEFT_OUT = {
    "there is one provider, and its device is the CPU": """
        OrtDevice?* OrtMemoryInfoDeviceType OrtEp* OrtHardwareDevice* OrtSyncStream
        OrtExecutionProviderDevicePolicy cuda_version get_ep_devices
        *register_execution_provider_library
        InferenceSession.get_input_epdevices InferenceSession.get_provider_graph_assignment_info
        InferenceSession.set_tuning_results InferenceSession.release_captured_graph
        InferenceSession.set_ep_dynamic_options SessionOptions.add_provider*
        SessionOptions.set_provider_selection_policy* SessionOptions.*_ep_context_data_read_func
    """,
    "they read or write onnxruntime's own file formats": """
        AdapterFormat LoraAdapter RunOptions.add_active_adapter ModelCompiler ModelPackage*
        OrtCompileApiFlags OrtExternalInitializerInfo
    """,
    "no operator takes a sparse tensor": """
        SparseTensor OrtSparseFormat OrtValue.as_sparse_tensor OrtValue.ort_value_from_sparse_tensor
    """,
    "they serve training": """
        InferenceSession.run_with_ortvaluevector
        IOBinding.get_outputs_as_ortvaluevector
    """,
    "they are by-products of its import": """
        import_capi_exception package_name version
    """,
}
CLASSES = ("InferenceSession", "SessionOptions", "RunOptions", "IOBinding", "OrtValue")


def surface(module):
    names = {name for name, one in vars(module).items() if type(one) is not type(sys)}
    names |= {f"{kind}.{name}" for kind in CLASSES for name in dir(getattr(module, kind))}
    names |= {f"errors.{name}" for name in errors_of(module)}
    return {name for name in names if not name.rpartition(".")[2].startswith("_")}


def errors_of(module):
    members = vars(module.capi.onnxruntime_pybind11_state).items()
    return [name for name, one in members if isinstance(one, type) and issubclass(one, Exception)]


@pytest.mark.filterwarnings("ignore:onnxruntime is already imported")
def test_all_that_is_left_out_is_listed(monkeypatch):
    real = pytest.importorskip("onnxruntime")
    if real.__version__ != VERSION:
        pytest.skip(f"the list is for onnxruntime {VERSION}")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    modules = dict(sys.modules)
    try:
        dataflow.replace_onnxruntime()
        absent = surface(real) - surface(sys.modules["onnxruntime"])
    finally:
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
        sys.modules.update(modules)
    listed = {one: fnmatch.filter(absent, one) for one in " ".join(LEFT_OUT.values()).split()}
    assert absent == {name for names in listed.values() for name in names}
    assert [pattern for pattern, names in listed.items() if not names] == []
