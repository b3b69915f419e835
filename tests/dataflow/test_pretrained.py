"""The Hub is a folder here: nothing is downloaded."""

import contextlib
import json
import shutil
import signal
import threading
import time
from types import SimpleNamespace

import huggingface_hub
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

import dataflow
from dataflow.pretrained import Pretrained, build_tokenizer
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


def test_offline_a_file_that_was_never_asked_for_is_not_taken_as_absent(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.failure = LocalEntryNotFoundError("offline")
    with pytest.raises(dataflow.ModelError, match=r"does not tell whether .* has a config\.json"):
        Pretrained("owner/name", None).read_json("config.json")


@pytest.mark.parametrize(("folder", "want"), [("cpu/int4", "own"), ("onnx", "above")])
def test_settings_lie_beside_the_model_or_above_it(tmp_path, folder, want):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "model.onnx").touch()
    for name, text in [("both", "above"), ("top", "top"), (f"{folder}/both", "own")]:
        (tmp_path / name).write_text(text)
    (tmp_path / folder / "beside").write_text("beside")
    files = Pretrained(tmp_path, None)
    files.model_file(f"{folder}/model.onnx")
    assert list(map(files.read_text, ["both", "top", "beside"])) == [want, "top", "beside"]


def tokenizer_with(folder, settings, **parts):
    vocabulary = {word: n for n, word in enumerate(["?", "<s>", "</s>", "a", "A", "Ġa", "▁a"])}
    words = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    description = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (folder / "tokenizer.json").write_text(json.dumps(description | parts))
    named = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(named | settings))
    return build_tokenizer(Pretrained(folder, None))


CASED = {
    "type": "BertNormalizer",
    **{"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": False},
}
BYTES = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
    "model": {"type": "BPE", "vocab": {"?": 0, "a": 1, "Ġ": 2, "Ġa": 4}, "merges": ["Ġ a"]},
}
SPACES = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}


@pytest.mark.parametrize(
    ("settings", "parts", "text", "want"),
    [
        (LLAMA, {}, "a", [1, 3]),
        (LLAMA | {"add_bos_token": False, "add_eos_token": True}, {}, "a", [3, 2]),
        ({"add_bos_token": True}, {}, "a", [1, 3]),
        ({"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}, {}, "a", [3]),
        ({}, {}, "a</s>a", [3, 2, 3]),
        ({"added_tokens_decoder": {"7": {"content": "<new>"}}}, {}, "a<new>", [3, 7]),
        ({"tokenizer_class": "BertTokenizer"}, {"normalizer": CASED}, "A", [3]),
        ({"do_lower_case": False, "strip_accents": True}, {"normalizer": CASED}, "Á", [4]),
        ({"add_prefix_space": True}, BYTES, "a", [4]),
        (LLAMA | {"add_prefix_space": False}, {"pre_tokenizer": SPACES}, "a a", [1, 3, 6]),
    ],
)
def test_tokenizer_config_amends_the_tokenizer(tmp_path, settings, parts, text, want):
    assert tokenizer_with(tmp_path, settings, **parts).encode(text).ids == want


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"split_special_tokens": True}, "split_special_tokens is not supported"),
        ({"add_bos_token": "false"}, "add_bos_token is 'false'; expected true or false"),
        (LLAMA | {"bos_token": None}, "bos_token names no token"),
        ({"added_tokens_decoder": [1]}, "of the wrong kind"),
    ],
)
def test_a_tokenizer_setting_that_cannot_be_followed_is_named(tmp_path, settings, words):
    with pytest.raises(dataflow.ModelError, match=words):
        tokenizer_with(tmp_path, settings)


@pytest.mark.parametrize(("text", "words"), [("{", "Expecting"), ("[1]", "holds no dict")])
def test_a_broken_file_is_named(tmp_path, text, words):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(dataflow.ModelError, match=rf"cannot read config\.json.*{words}"):
        Pretrained(tmp_path, None).read_json("config.json")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_a_programs_time_out_is_not_taken_for_a_failed_download(hub, monkeypatch):
    def expire(*_):
        raise TimeoutError

    def download(*_, **__):
        with contextlib.suppress(OSError):  # the library then turns to its cache
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.05)
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    earlier = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeoutError):
            Pretrained("someone/model", None).read_json("config.json")
    finally:
        signal.signal(signal.SIGUSR1, earlier)
