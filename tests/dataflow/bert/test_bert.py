import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers

import dataflow
from dataflow.bert import BertModel
from dataflow.bert import model as bert_module
from tests.support import download, hide_module, model, node, normal, reference_session

MINILM = "Xenova/all-MiniLM-L6-v2"
NAMES = ("input_ids", "attention_mask", "token_type_ids")
WORDS, POSITIONS = normal(20, 4), normal(11, 4)
TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    "Où est la bibliothèque ? 図書館はどこですか 🙂",
    "The quick brown fox jumps over the dog.",
    "and so on " * 300,
    "short",
]


def encoder(names=NAMES, dtype=np.int64, shape=("batch", "length")):
    """A token's state is the sum of its word's and its position's. It echoes its other inputs."""
    nodes = [
        node("Gather", f"words {names[0]}", "meanings"),
        node("Shape", names[0], "length", start=1),
        node("Slice", "positions zero length", "places"),
        node("Add", "meanings places", "states"),
        *(node("Identity", name, f"echo{index}") for index, name in enumerate(names[1:])),
    ]
    outputs = " ".join(["states", *(f"echo{index}" for index in range(len(names) - 1))])
    constants = {"words": WORDS, "positions": POSITIONS, "zero": [0]}
    return model(nodes, dict.fromkeys(names, (dtype, list(shape))), outputs, constants)


def states(ids):
    return WORDS[ids] + POSITIONS[: np.shape(ids)[-1]]


@pytest.fixture
def folder(tmp_path):
    vocabulary = {word: index for index, word in enumerate(["[UNK]", "a", "b", "c"])}
    description = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 11}')
    onnx.save(encoder(), tmp_path / "model.onnx")
    return tmp_path


def test_one_sequence_gets_defaults():
    outputs = BertModel(encoder()).run([3, 4, 5])
    np.testing.assert_array_equal(outputs["states"], states([[3, 4, 5]]), strict=True)
    assert (outputs["echo0"].tolist(), outputs["echo1"].tolist()) == ([[1, 1, 1]], [[0, 0, 0]])


@pytest.mark.parametrize("shape", [("batch", "length"), (1, "length"), (2, 3)])
def test_a_ragged_batch_is_padded(shape):
    bert = BertModel(dataflow.InferenceSession(encoder(shape=shape)))
    outputs = bert.run([[3], [4, 5, 6], (7, 8)], token_type_ids=[[1], [0, 0, 1], np.array([0, 1])])
    np.testing.assert_array_equal(outputs["states"], states([[3, 0, 0], [4, 5, 6], [7, 8, 0]]))
    assert outputs["echo0"].tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]
    assert outputs["echo1"].tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_only_declared_inputs_are_fed_in_their_own_type():
    bert = BertModel(encoder(["serving_input_ids:0", "attention_mask.1"], np.int32))
    mask = bert.run([3, 4], [1, 0], [0, 1])["echo0"]
    np.testing.assert_array_equal(mask, np.array([[1, 0]], np.int32), strict=True)
    with pytest.raises(dataflow.FeedError, match="4294967299 does not fit"):
        bert.run([2**32 + 3])


def test_a_model_without_a_mask_never_sees_padding():
    proto = encoder(NAMES[:1])
    proto.graph.node.append(node("ReduceSum", "states one", "total", keepdims=0))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1]), "one"))
    proto.graph.output.add(name="total")
    ids = [[1], [2, 3, 4], [5]]
    outputs = BertModel(proto).run(ids)
    np.testing.assert_allclose(outputs["total"], [states(one).sum(0) for one in ids], atol=1e-6)
    np.testing.assert_array_equal(outputs["states"][2], [*states([5]), [0] * 4, [0] * 4])
    with pytest.raises(dataflow.FeedError, match="sequence 0 hides tokens"):
        BertModel(proto).run([1, 0], [1, 0])
    with pytest.raises(dataflow.FeedError, match="has 1 tokens, but the model takes exactly 3"):
        BertModel(encoder(NAMES[:1], shape=("batch", 3))).run([1])


@pytest.mark.parametrize("extra", ["position_ids", "decoder_input_ids"])
def test_an_unmatched_input_is_named(extra):
    with pytest.raises(dataflow.ModelError, match=f"input '{extra}'"):
        BertModel(encoder([*NAMES, extra]))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([1, 2], [1]), "attention_mask differ in length for sequence 0: 2 and 1"),
        (([[1], [2]], None, [0]), "token_type_ids differ in their number of sequences"),
        (([],), "no tokens"),
        (("text",), "list of integers"),
        (([1.5],), "list of integers"),
        (([1, [2]],), "list of integers"),
        (([[1], [1] * 12],), "sequence 1 is too long: it has 12 tokens, .* at most 11"),
        (([1] * 500,), "at most 11"),
        (([1, 20],), "index 20 is out of range"),
    ],
)
def test_bad_arguments(arguments, words):
    bert = BertModel(encoder())
    with pytest.raises(dataflow.DataflowError, match=words):
        bert.run(*arguments)
    assert bert.run([1] * 11)["states"].shape == (1, 11, 4)


def test_embedding_from_a_folder(folder, monkeypatch, capsys):
    bert = BertModel.from_pretrained(folder, engine="numpy")
    texts, ids = ["a b", "c " * 40, "b", "a " * 10], [[1, 2], [3] * 11, [2], [1] * 10]
    means = np.array([states(one).mean(0) for one in ids])
    want = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(bert.embed(iter(texts)), want, atol=1e-6, strict=True)
    assert (bert.embed("a").shape, bert.embed([]).shape) == ((4,), (0, 4))
    assert capsys.readouterr().err == ""

    monkeypatch.setattr("dataflow.bert.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr(bert_module, "_TEXTS_AT_A_TIME", 3)
    np.testing.assert_allclose(bert.embed(texts), want, atol=1e-6)
    assert "4/4" in capsys.readouterr().err


def write(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(content))


def describe_modules(folder, pooling, *later):
    kinds = ["Transformer", "Pooling", *later]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    write(folder, "modules.json", modules)
    write(folder, "Pooling/config.json", pooling)


def assert_embeds(folder, texts, vectors, **options):
    want = [vector / np.linalg.norm(vector) for vector in vectors]
    got = BertModel.from_pretrained(folder, engine="numpy").embed(texts, **options)
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode": "weightedmean"}, lambda x: np.arange(1, len(x) + 1) @ x),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True},
            lambda x: np.hstack([x.max(0), x.sum(0) / len(x) ** 0.5]),
        ),
    ],
)
def test_embed_pools_as_the_files_say(folder, pooling, pool):
    describe_modules(folder, pooling, "Normalize")
    ids = [[1, 2] * 5, [3] * 9]  # near enough in length to share a padded batch
    assert_embeds(folder, ["a b " * 5, "c " * 9], [pool(states(one)) for one in ids])


def test_a_module_that_is_not_run_is_refused_unless_the_graph_holds_it(folder):
    describe_modules(folder, {"pooling_mode": "cls"}, "Dense")
    bert = BertModel.from_pretrained(folder)
    assert bert.run([1])["states"].shape == (1, 1, 4)
    with pytest.raises(dataflow.ModelError, match=r"sentence_transformers\.models\.Dense"):
        bert.embed("a")
    proto = encoder()
    proto.graph.node.append(node("ReduceMin", "states one", "sentence_embedding", keepdims=0))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1]), "one"))
    proto.graph.output.add(name="sentence_embedding")
    onnx.save(proto, folder / "model.onnx")
    assert_embeds(folder, ["a b"], [states([1, 2]).min(0)])


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("tokenizer_config.json", {"model_max_length": 2, "truncation_side": "left"}, [3, 0]),
        ("config.json", {"max_position_embeddings": 5, "model_type": "mpnet"}, [1, 2, 3]),
        ("sentence_bert_config.json", {"do_lower_case": True}, [1, 2, 3, 1]),
    ],
)
def test_texts_are_prepared_as_the_files_say(folder, name, content, ids):
    write(folder, name, content)
    assert_embeds(folder, ["a b c A"], [states(ids).mean(0)])


def test_max_seq_length_overrides_the_tokenizer_but_not_a_table_of_positions(folder):
    write(folder, "tokenizer_config.json", {"model_max_length": 2})
    write(folder, "sentence_bert_config.json", {"max_seq_length": "4"})
    write(folder, "config.json", {"max_position_embeddings": 3, "model_type": "nomic_bert"})
    assert_embeds(folder, ["a b c a b"], [states([1, 2, 3, 1]).mean(0)])
    write(folder, "config.json", {"max_position_embeddings": 3, "model_type": "bert"})
    assert_embeds(folder, ["a b c a b"], [states([1, 2, 3]).mean(0)])


MODEL_SETTINGS = "config_sentence_transformers.json"


def test_prompts_go_before_texts(folder):
    prompts = {"prompts": {"query": "c ", "document": "b "}, "default_prompt_name": "query"}
    write(folder, MODEL_SETTINGS, prompts)
    assert_embeds(folder, ["a"], [states([3, 1]).mean(0)])
    assert_embeds(folder, ["a"], [states([2, 1]).mean(0)], prompt_name="document")
    assert_embeds(folder, ["a"], [states([1]).mean(0)], prompt="")
    with pytest.raises(dataflow.FeedError, match="did you mean 'query'"):
        BertModel.from_pretrained(folder).embed("a", prompt_name="querry")
    describe_modules(folder, {"pooling_mode": "weightedmean", "include_prompt": False})
    assert_embeds(folder, ["a b"], [[0, 2, 3] @ states([3, 1, 2])])


def test_vectors_are_cut_and_scaled_as_the_files_say(folder):
    mean = states([1, 2]).mean(0)
    write(folder, MODEL_SETTINGS, {"truncate_dim": 3})
    assert_embeds(folder, ["a b"], [mean[:3]])
    write(folder, MODEL_SETTINGS, {"similarity_fn_name": "dot"})
    np.testing.assert_allclose(BertModel.from_pretrained(folder).embed("a b"), mean, atol=1e-6)
    describe_modules(folder, {"pooling_mode": "mean"}, "Normalize")
    assert_embeds(folder, ["a b"], [mean])


def test_a_language_model_is_pooled_by_its_last_token(folder):
    write(folder, "config.json", {"architectures": ["Qwen3ForCausalLM"]})
    assert_embeds(folder, ["a b"], [states([1, 2])[-1]])


@pytest.mark.parametrize(
    "setting",
    [
        {"processing_kwargs": {"text": {"max_length": 2}}},
        {"transformer_task": "fill-mask"},
        {"modality_config": {"text": {}, "message": {}}},
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(folder, setting):
    write(folder, "sentence_bert_config.json", setting)
    with pytest.raises(dataflow.ModelError, match=next(iter(setting))):
        BertModel.from_pretrained(folder).embed("a")


@pytest.fixture
def cross_encoder(folder):
    """Its logit is the sum of the ids of type 1, less that of those of type 0."""
    nodes = [
        node("Gather", "signs token_type_ids", "sign"),
        node("Cast", "input_ids", "ids", to=1),
        node("Mul", "ids sign", "signed"),
        node("ReduceSum", "signed one", "logits"),
    ]
    inputs = dict.fromkeys(NAMES, (np.int64, ["batch", "length"]))
    constants = {"signs": np.float32([-1, 1]), "one": [1]}
    onnx.save(model(nodes, inputs, "logits", constants), folder / "model.onnx")
    return folder


def test_rerank_scores_pairs_with_their_token_types(cross_encoder):
    texts, logits = ["a", "c " * 40, "b c", ""], np.float32([-2, 24, 2, -3])
    bert = BertModel.from_pretrained(cross_encoder)
    np.testing.assert_allclose(bert.rerank("a b", texts), 1 / (1 + np.exp(-logits)), 1e-6)
    assert bert.rerank("a", []).shape == (0,)
    plain = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    write(cross_encoder, "config.json", {"max_position_embeddings": 12} | plain)
    scores = BertModel.from_pretrained(cross_encoder).rerank("a b", iter(texts))
    np.testing.assert_array_equal(scores, logits + np.float32([0, 3, 0, 0]), strict=True)


def test_what_rerank_cannot_do_is_named(cross_encoder):
    with pytest.raises(dataflow.FeedError, match="texts is a list of strings; got 'b'"):
        BertModel.from_pretrained(cross_encoder).rerank("a", "b")
    write(cross_encoder, MODEL_SETTINGS, {"activation_fn": "mine.Sigmoid"})
    with pytest.raises(dataflow.ModelError, match=r"activation_fn 'mine\.Sigmoid'"):
        BertModel.from_pretrained(cross_encoder).rerank("a", ["b"])
    write(cross_encoder, MODEL_SETTINGS, {})
    onnx.save(encoder(), cross_encoder / "model.onnx")
    with pytest.raises(dataflow.ModelError, match="needs a cross-encoder"):
        BertModel.from_pretrained(cross_encoder).rerank("a", ["b"])


def test_what_is_missing_is_named(folder, monkeypatch):
    with pytest.raises(dataflow.DataflowError, match="from_pretrained"):
        BertModel(folder / "model.onnx").embed(["a"])
    with pytest.raises(dataflow.FeedError, match="text 1 is NoneType"):
        BertModel.from_pretrained(folder).embed(["a", None])
    with pytest.raises(dataflow.ModelError, match="is not a folder"):
        BertModel.from_pretrained(folder / "absent")
    with pytest.raises(dataflow.ModelError, match=r"has no other\.onnx"):
        BertModel.from_pretrained(folder, file="other.onnx")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(dataflow.ModelError, match=r"has no tokenizer\.json"):
        BertModel.from_pretrained(folder)
    hide_module(monkeypatch, "tokenizers")
    with pytest.raises(dataflow.DataflowError, match=r"onnx-dataflow\[text\]"):
        BertModel.from_pretrained(folder)


def test_minilm_embeddings_match_onnxruntime_alone_and_in_a_batch(minilm):
    description = json.loads(Path(download(MINILM, "tokenizer.json")).read_bytes())
    download(MINILM, "config.json")
    tokenizer = tokenizers.Tokenizer.from_str(
        json.dumps(description | {"padding": None, "truncation": None})
    )
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    bert, reference = BertModel.from_pretrained(MINILM), reference_session(minilm)
    for text, in_batch in zip(TEXTS, bert.embed(TEXTS), strict=True):
        *body, last = tokenizer.encode(text).ids
        ids = np.array([[*body[:511], last]])
        feeds = dict(zip(NAMES, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
        mean = reference.run(None, feeds)[0][0].mean(0)
        for vector in (in_batch, bert.embed(text)):
            assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)
            assert vector @ mean / np.linalg.norm(mean) > 0.9999
    with pytest.raises(dataflow.FeedError, match=r"513 tokens, .* at most 512"):
        bert.run([1000] * 513)


def test_the_semantic_search_example(minilm, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["semantic_search.py", "I can't remember my login"])
    runpy.run_path(Path(__file__).parents[3] / "examples/semantic_search.py", run_name="__main__")
    assert "forgotten password" in capsys.readouterr().out.splitlines()[1]
