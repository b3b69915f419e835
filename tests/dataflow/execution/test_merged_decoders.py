"""A growing step on the decoder of an encoder-decoder model, merged as optimum merges it."""

import json
import runpy
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.steady_state import steady_state
from tests.support import assert_same, graph, model, node, normal, reference_session

WORDS, SIZE = 12, 8
KINDS = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")
CARRY = {f"present.0.{kind}": f"past_key_values.0.{kind}" for kind in KINDS}
PASTS = list(CARRY.values())
EMPTY = dict.fromkeys(PASTS, np.zeros((1, 1, 0, SIZE), np.float32))
EXAMPLE = Path(__file__).parents[3] / "examples" / "transcription.py"


def arm(has_cache):
    nodes = [
        node("Gather", "table input_ids", "words"),
        node("Unsqueeze", "words one", "query"),
        node("Tanh", "query", "key"),
        node("Sin", "query", "value"),
    ]
    if has_cache:
        placeholder, heard = np.zeros((0, 1, 1, SIZE), np.float32), " ".join(PASTS[2:])
        nodes += [
            node("Concat", f"{PASTS[0]} key", "keys", axis=2),
            node("Concat", f"{PASTS[1]} value", "values", axis=2),
            node("Constant", "", "heard_keys", value=placeholder),
            node("Constant", "", "heard_values", value=placeholder),
        ]
    else:
        heard = "heard_keys heard_values"
        nodes += [
            node("Identity", "key", "keys"),
            node("Identity", "value", "values"),
            node("Unsqueeze", "encoder_hidden_states one", "heard_keys"),
            node("Cos", "heard_keys", "heard_values"),
        ]
    nodes += [
        node("Attention", "query keys values", "own"),
        node("Attention", f"own {heard}", "crossed"),
        node("Add", "own crossed", "both"),
        node("Squeeze", "both one", "hidden"),
        node("MatMul", "hidden head", "scores"),
    ]
    return graph(nodes, {}, "scores keys values heard_keys heard_values")


def merged():
    outputs = " ".join(["logits", *CARRY])
    choice = node("If", "use_cache_branch", outputs, then_branch=arm(True), else_branch=arm(False))
    inputs = {
        "input_ids": (np.int64, ["batch", "length"]),
        "encoder_hidden_states": ["batch", "heard", SIZE],
        **{name: ["batch", 1, name, SIZE] for name in PASTS},
        "use_cache_branch": (bool, [1]),
    }
    constants = {"table": normal(WORDS, SIZE), "head": normal(SIZE, WORDS), "one": [1]}
    return model(choice, inputs, outputs, constants, 23)


@pytest.mark.parametrize("options", [{}, {"engine": "numpy"}, {"optimize": False}], ids=str)
def test_the_caches_of_cross_attention_are_kept_and_do_not_count_against_the_capacity(options):
    reference, heard = reference_session(merged()), {"encoder_hidden_states": normal(1, 30, SIZE)}
    step = dataflow.InferenceSession(merged(), **options).bind(EMPTY | heard, CARRY, capacity=5)
    assert list(step.in_place) == (PASTS[:2] if options.get("optimize", True) else [])
    for _ in range(2):
        state = dict(EMPTY)
        for token in range(5):
            feeds = {"input_ids": np.array([[token]]), "use_cache_branch": np.array([token > 0])}
            logits, *presents = reference.run(None, feeds | heard | state)
            state |= {name: one for name, one in zip(PASTS, presents, strict=True) if one.size}
            assert_same(step({name: x.tolist() for name, x in feeds.items()})["logits"], logits)
            assert_same([step.state[name] for name in PASTS], list(state.values()))
        with pytest.raises(dataflow.ShapeError, match="past a capacity of 5"):
            step(feeds)
        step.reset()


def test_later_tokens_plan_nothing():
    step = dataflow.InferenceSession(merged()).bind(EMPTY, CARRY, capacity=40)
    feeds = {"input_ids": [[1]], "encoder_hidden_states": normal(1, 30, SIZE)}
    for token in range(5):
        step(feeds | {"use_cache_branch": [token > 0]})
    with steady_state():
        for _ in range(30):
            step(feeds | {"use_cache_branch": [True]})


def test_the_example_hears_a_tone_in_its_band():
    pytest.importorskip("tokenizers")
    tone = np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    features = runpy.run_path(str(EXAMPLE))["spectrogram"](tone, 80)
    assert features.shape == (1, 80, 3000)
    assert features[0, :, 50].argmax() == 26  # 1 kHz is 15 mels, and a band is 0.5586 of one
    assert np.ptp(features) == pytest.approx(2)  # 80 dB


def test_the_example_transcribes(tmp_path, capsys):
    pytest.importorskip("tokenizers")
    onnx.save(merged(), tmp_path / "decoder_model_merged.onnx")
    turn = node("Transpose", "input_features", perm=(0, 2, 1))
    onnx.save(model(turn, {"input_features": [1, SIZE, 3000]}), tmp_path / "encoder_model.onnx")
    words = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(WORDS)}, "unk_token": "w0"}
    settings = {
        **{"decoder_start_token_id": 1, "no_timestamps_token_id": 2, "eos_token_id": 3},
        **{"lang_to_id": {"en": 4, "fr": 5}, "task_to_id": {"transcribe": 6}, "max_length": 9},
        **{"begin_suppress_tokens": [7], "suppress_tokens": list(range(7))},
    }
    for name, content in [
        ("tokenizer", {"version": "1.0", "model": words, "added_tokens": []}),
        ("generation_config", settings),
        ("config", {"num_mel_bins": SIZE}),
    ]:
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes((normal(31 * 8000, 2) * 999).astype(np.int16).tobytes())
    runpy.run_path(str(EXAMPLE))["main"](str(tmp_path), str(tmp_path / "speech.wav"))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert list(map(len, lines)) == [5, 5]
    assert all(int(word[1:]) >= 7 for line in lines for word in line)
