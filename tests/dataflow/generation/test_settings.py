"""What the files beside a language model change. Its logits follow from its last token alone."""

import json

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.generation import Decoder
from tests.support import model, node

COUNTING = np.roll(np.eye(8), 1, 1)
FAVOURING_THE_FIRST = np.tile([1.0, 0.9, 0.8, -0.1], (4, 1))


def load(folder, table, files, file="model.onnx", is_named=True):
    inputs, constants = {"input_ids": (np.int64, [1, "n"])}, {"table": np.float32(table)}
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    lookup = node("Gather", "table input_ids", "logits")
    onnx.save(model(lookup, inputs, "logits", constants), folder / file)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return Decoder.from_pretrained(folder, engine="numpy", file=file if is_named else None)


@pytest.mark.parametrize(
    "files",
    [
        {"generation_config.json": {"eos_token_id": 7}, "config.json": {"eos_token_id": 3}},
        {"config.json": {"eos_token_id": 7}, "genai_config.json": {"model": {"eos_token_id": [3]}}},
        {"config.json": {"text_config": {"eos_token_id": 3}}},
        {"config.json": {"eos_token_id": "3"}},
        {"config.json": {"eos_token_id": [-1, None, 3.0]}},
    ],
)
def test_end_tokens_count_wherever_and_however_they_are_written(tmp_path, files):
    assert list(load(tmp_path, COUNTING, files).generate([0], max_tokens=6)) == [1, 2]


def test_settings_count_beside_a_model_in_a_subfolder_and_above_it(tmp_path):
    files = {
        "cpu/int4/genai_config.json": {"model": {"eos_token_id": 3}},
        "config.json": {"eos_token_id": 5},
    }
    assert load(tmp_path, COUNTING, files, "cpu/int4/model.onnx").end_tokens == (5, 3)


def test_genai_config_names_the_model_and_the_search(tmp_path):
    genai = {
        "model": {"decoder": {"filename": "phi.onnx"}},
        "search": {"max_length": 4, "min_length": 0, "num_beams": 1, "top_p": 1.0},
    }
    decoder = load(tmp_path, COUNTING, {"genai_config.json": genai}, "phi.onnx", is_named=False)
    assert decoder.defaults == {"max_length": 4}
    assert list(decoder.generate([0])) == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({}, [0, 0, 0, 0]),
        ({"repetition_penalty": "1.3"}, [1, 2, 0, 0]),
        ({"no_repeat_ngram_size": 1, "max_new_tokens": 9}, [1, 2, 3]),
        ({"no_repeat_ngram_size": 2}, [0, 1, 0, 2]),
        ({"suppress_tokens": [0, 99]}, [1, 1, 1, 1]),
        ({"begin_suppress_tokens": [0]}, [1, 0, 0, 0]),
        ({"bad_words_ids": [[0, 0], [1]]}, [2, 0, 2, 0]),
        ({"sequence_bias": [[[0, 3], 2.0]]}, [3, 0, 3, 0]),
        ({"eos_token_id": 0, "min_new_tokens": 2}, [1, 1]),
        ({"eos_token_id": 0, "min_length": 2}, [1]),
    ],
)
@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
def test_greedy_generation_follows_the_files(tmp_path, name, settings, want):
    decoder = load(tmp_path, FAVOURING_THE_FIRST, {name: settings})
    most = 4 if "eos_token_id" in settings else len(want)
    assert list(decoder.generate([0], max_tokens=most)) == want


def test_a_call_overrides_the_files(tmp_path):
    settings = {"do_sample": True, "temperature": 50, "top_k": 2, "max_new_tokens": 40}
    decoder = load(tmp_path, FAVOURING_THE_FIRST, {"generation_config.json": settings})
    assert list(decoder.generate([0])) == [0] * 40
    assert set(decoder.generate([0], temperature=None, seed=0)) == {0, 1}
    assert set(decoder.generate([0], temperature=9, top_k=3, seed=0)) == {0, 1, 2}


def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path):
    settings = {"num_beams": 4, "typical_p": 0.5}
    decoder = load(tmp_path, COUNTING, {"generation_config.json": settings})
    with pytest.raises(dataflow.ModelError, match="num_beams=4 is not supported"):
        decoder.generate([0], max_tokens=1)
    assert list(decoder.generate([0], max_tokens=1, num_beams=1)) == [1]
    del decoder.defaults["num_beams"]
    with pytest.raises(dataflow.ModelError, match=r"typical_p=0\.5 is not supported"):
        decoder.generate([0], max_tokens=1, temperature=1)


def test_an_end_token_that_is_no_number_is_an_error(tmp_path):
    with pytest.raises(dataflow.ModelError, match=r"config\.json .* eos_token_id is '</s>'"):
        load(tmp_path, COUNTING, {"config.json": {"eos_token_id": "</s>"}})
