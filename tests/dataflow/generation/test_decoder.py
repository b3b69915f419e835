import functools
import itertools
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dataflow
from dataflow.execution.growing_step import GrowingStep
from dataflow.generation import Decoder
from dataflow.generation import reader as reader_module
from tests.decoders import CARRY, CONTEXT, STYLES, VOCABULARY, decoder, feeds_for
from tests.support import model, node, normal, reference_session

PROMPT = [3, 1, 4, 1, 5]


@functools.cache
def greedy(style, count=200):
    reference, made = reference_session(decoder(style)), []
    logits, *past = reference.run(None, feeds_for(reference, [PROMPT]))
    for _ in range(count):
        made.append(int(logits[0, -1].argmax()))
        logits, *past = reference.run(None, feeds_for(reference, [made[-1:]], past))
    assert len(set(made)) > 3
    return made


@pytest.fixture(scope="module")
def genai():
    return Decoder(decoder("genai"))


@pytest.mark.parametrize("style", STYLES)
def test_greedy_tokens_are_those_of_onnxruntime(style):
    assert list(Decoder(decoder(style)).generate(PROMPT, max_tokens=200)) == greedy(style)


@pytest.mark.parametrize(("style", "in_place"), [("hybrid", 2), ("sharing", 4)])
def test_states_of_fixed_size_and_shared_caches(style, in_place):
    generating = Decoder(decoder(style))
    assert list(generating.generate(PROMPT, max_tokens=70)) == greedy(style, 70)
    assert len(generating._idle[0]._step.in_place) == in_place


@pytest.mark.parametrize("options", [{"engine": "numpy"}, {"optimize": False}], ids=str)
def test_a_session_keeps_its_options(options):
    session = dataflow.InferenceSession(decoder("optimum"), **options)
    assert list(Decoder(session).generate(PROMPT, max_tokens=5)) == greedy("optimum")[:5]


def test_a_prompt_computes_only_its_last_logits(genai):
    interface, inputs = genai._interface, genai.session.graph.inputs
    step = GrowingStep(genai._executor, inputs, interface.empty_state, interface.carry, 8)
    assert step(interface.feeds(PROMPT, 0, 8))["logits"].shape == (1, 1, VOCABULARY)


def test_a_full_cache_moves_to_a_larger_one(monkeypatch):
    monkeypatch.setattr(reader_module, "_LEAST_CAPACITY", 8)
    assert list(Decoder(decoder("genai")).generate(PROMPT, max_tokens=30)) == greedy("genai")[:30]


def test_generations_do_not_disturb_each_other(genai):
    want = greedy("genai")
    first = genai.generate(PROMPT, max_tokens=9)
    second = genai.generate(np.array([PROMPT + want[:20]]), max_tokens=9)
    assert list(zip(first, second, strict=True)) == list(zip(want[:9], want[20:29], strict=True))
    assert next(genai.generate(PROMPT, max_tokens=9)) == want[0]
    assert list(genai.generate(iter(PROMPT), max_tokens=9)) == want[:9]


def test_it_ends_with_the_context(genai):
    assert genai.context_length == CONTEXT
    assert len(list(genai.generate([1] * (CONTEXT - 2), max_tokens=10**9))) == 3
    assert list(genai.generate(PROMPT, max_tokens=0)) == []


def test_sliding_window_layers_keep_whole_caches_in_place():
    want = Decoder(decoder("genai", local_window_size=4)).generate(PROMPT, max_tokens=20)
    sliding = Decoder(decoder("genai", local_window_size=4, sliding_window_cache=1))
    assert list(sliding.generate(PROMPT, max_tokens=20)) == list(want) != greedy("genai")[:20]
    assert len(sliding._idle[0]._step.in_place) == len(CARRY)


def test_the_cache_is_computed_again_where_long_rope_changes_its_tables():
    proto = decoder("genai", short_context=8)
    reference, tokens = reference_session(proto), list(PROMPT)
    for _ in range(10):  # each time from the start, so with no stale key
        tokens.append(int(reference.run(None, feeds_for(reference, [tokens]))[0][0, -1].argmax()))
    assert list(Decoder(proto).generate(PROMPT, max_tokens=10)) == tokens[len(PROMPT) :]


def test_a_seed_repeats_a_sample(genai):
    def sample(**options):
        return list(genai.generate(PROMPT, max_tokens=20, temperature=1.5, **options))

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(top_k=1) == sample(top_p=1e-6) == greedy("genai")[:20]


def test_a_model_without_a_cache_is_given_the_whole_text():
    table = normal(VOCABULARY, VOCABULARY)
    nodes = [node("Gather", "table input_ids", "rows"), node("CumSum", "rows axis", "logits")]
    inputs = {"input_ids": (np.int32, [1, "length"])}
    ids = list(PROMPT)
    for _ in range(6):
        ids.append(int(table[ids].sum(0).argmax()))
    plain = Decoder(model(nodes, inputs, "logits", {"table": table, "axis": 1}))
    assert list(plain.generate(PROMPT, max_tokens=6)) == ids[len(PROMPT) :]


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "genai_config.json"])
def test_end_tokens_come_from_the_files(folder, name):
    want = greedy("genai")[:30]
    end = list(dict.fromkeys(want))[2]
    settings = {"eos_token_id": [end] if "generation" in name else end}
    (folder / name).write_text(json.dumps({"model": settings} if "genai" in name else settings))
    assert Decoder(folder / "onnx" / "model.onnx").end_tokens == (end,)
    generate = functools.partial(Decoder.from_pretrained(folder).generate, PROMPT, max_tokens=30)
    assert list(generate()) == list(itertools.takewhile(end.__ne__, want))
    assert list(generate(stop=())) == want
    assert list(generate(stop=want[0])) == list(generate(stop={want[0]})) == []


def test_text_streams_and_is_never_truncated(folder):
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 12}))
    pretrained = Decoder.from_pretrained(folder, threads=1)
    pieces = list(pretrained.stream("w3 w1 w4 w1 w5", max_tokens=4))
    assert pieces == [f" w{token}" for token in greedy("genai")[:4]]
    with pytest.raises(dataflow.FeedError, match=r"prompt has 13 tokens.*context holds only 12"):
        pretrained.stream("w1 " * 13, max_tokens=1)


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "no token"),
        ("text", {}, "ids is one sequence of token ids; got 'text'"),
        ([[1], [2]], {}, "one sequence"),
        ([1.5], {}, "one sequence"),
        ([-1], {}, "one sequence"),
        ([VOCABULARY], {}, "token 40 is not in the vocabulary of 40"),
        ([1] * (CONTEXT + 1), {}, "context holds only 256"),
        ([1], {"max_tokens": -1}, "max_tokens is an integer"),
        ([1], {"stop": "."}, "stop is one sequence of token ids"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 1.5}, "top_p"),
        ([1], {"seed": "x"}, "seed"),
        ([1], {"repetition_penality": 2}, "did you mean 'repetition_penalty'"),
        ([1], {"num_beams": 2}, "num_beams=2 is not supported"),
        ([1], {"do_sample": True}, "needs a temperature"),
        ([1], {"bad_words_ids": [1]}, "each of bad_words_ids is one sequence"),
    ],
)
def test_a_bad_call_fails_before_the_first_token_is_asked_for(genai, ids, options, message):
    with pytest.raises(dataflow.FeedError, match=message):
        genai.generate(ids, **{"max_tokens": 1, **options})


def test_what_it_cannot_run_is_an_error(genai):
    with pytest.raises(dataflow.DataflowError, match="from_pretrained"):
        genai.stream("text", max_tokens=1)
    with pytest.raises(dataflow.ModelError, match="takes 'input_ids' and gives 'logits'"):
        Decoder(model(node("Relu", "x"), {"x": [1]}))
    inputs = {"input_ids": (np.int64, [1, "n"]), "encoder_hidden_states": [1, "n", 4]}
    with pytest.raises(dataflow.ModelError, match="cannot match input 'encoder_hidden_states'"):
        Decoder(model(node("Relu", "encoder_hidden_states", "logits"), inputs, "logits"))


def test_the_example_continues_a_text(folder, capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "text_generation.py"))
    example["main"](str(folder), "w3 w1")
    assert re.fullmatch(r"w3 w1( w\d+){60}\n", capsys.readouterr().out)
