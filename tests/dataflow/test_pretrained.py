"""The Hub is a folder here: nothing is downloaded."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

import dataflow
from dataflow.pretrained import Pretrained
from tests.support import model, node, normal


class FakeHub:
    def __init__(self, folder):
        self.remote, self.cache = folder / "remote", folder / "cache"
        (self.remote / "onnx").mkdir(parents=True)
        self.failure, self.known_absent, self.asked = None, set(), []

    def download(self, repository, name, revision=None):
        self.asked.append(name)
        if self.failure:
            raise self.failure
        if not (self.remote / name).is_file():
            self.known_absent.add(name)
            raise EntryNotFoundError("404")
        (self.cache / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.remote / name, self.cache / name)

    def look_in_cache(self, repository, name, revision=None):
        return huggingface_hub._CACHED_NO_EXIST if name in self.known_absent else None


@pytest.fixture
def hub(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", fake.look_in_cache)
    return fake


def test_all_the_external_data_that_a_model_names_is_downloaded(hub):
    constants = {"first": normal(3), "second": normal(3, seed=1)}
    onnx.save(
        model(node("Add", "first second"), {}, "y", constants),
        hub.remote / "onnx/model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
    )
    session = dataflow.InferenceSession(Pretrained("owner/name", None).model_file(None))
    assert session.run(None, {})[0].tolist() == sum(constants.values()).tolist()
    assert hub.asked == ["onnx/model.onnx", "onnx/first", "onnx/second"]


def test_external_data_outside_the_folder_is_not_asked_for(hub):
    proto = model(node("Identity", "w"), {}, "y", {"w": normal(3)})
    proto.graph.initializer[0].external_data.add(key="location", value="a/../../outside")
    (hub.remote / "model.onnx").write_bytes(proto.SerializeToString())
    Pretrained("owner/name", None).model_file("model.onnx")
    assert hub.asked == ["model.onnx"]


@pytest.mark.parametrize(
    "failure", [TimeoutError("timed out"), LocalEntryNotFoundError("timed out")]
)
def test_a_time_out_is_not_taken_for_an_absent_file(hub, failure):
    hub.failure = failure
    with pytest.raises(dataflow.ModelError, match=r"gave no config\.json for it: timed out"):
        Pretrained("owner/name", None).read_json("config.json")


def test_a_file_that_was_absent_is_still_so_offline(hub):
    assert Pretrained("owner/name", None).read_json("config.json") == {}
    hub.failure = LocalEntryNotFoundError("offline")
    assert Pretrained("owner/name", None).read_json("config.json") == {}


def test_a_mirror_says_not_found_with_a_plain_status(hub):
    hub.failure = LocalEntryNotFoundError("cannot locate the file")
    hub.failure.__cause__ = OSError()
    hub.failure.__cause__.response = SimpleNamespace(status_code=404)
    assert Pretrained("owner/name", None).read_json("config.json") == {}


def test_offline_mode_takes_the_cache_as_whole_and_says_so(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.failure = LocalEntryNotFoundError("offline")
    with pytest.warns(UserWarning, match=r"config\.json is not cached"):
        assert Pretrained("owner/name", None).read_json("config.json") == {}


@pytest.mark.parametrize(("text", "words"), [("{", "Expecting"), ("[1]", "holds no dict")])
def test_a_broken_file_is_named(tmp_path, text, words):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(dataflow.ModelError, match=rf"cannot read config\.json.*{words}"):
        Pretrained(tmp_path, None).read_json("config.json")
