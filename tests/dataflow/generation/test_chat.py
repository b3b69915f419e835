import io
import json
import runpy
from pathlib import Path

import onnx
import pytest

import dataflow
from dataflow.generation import Decoder
from dataflow.generation.reader import Reader
from tests.decoders import decoder

TEMPLATE = """\
{% for message in messages %}
  {% if message.role not in ("user", "assistant") %}{{ raise_exception("no such role") }}{% endif %}
{{ "w1" if message.role == "user" else "w2" }} {{ message.content }} w3
{% endfor %}
{% if add_generation_prompt %}{% generation %}w2 {{ opening }}{% endgeneration %}{% endif %}
"""
QUESTION = [{"role": "user", "content": "w7 w8 w9"}]


def load(folder, template=TEMPLATE, **settings):
    settings = {"chat_template": template, "bos_token": "w39", "add_bos_token": True} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Decoder.from_pretrained(folder)


def words(tokens):
    return " ".join(f"w{token}" for token in tokens if token != 39)


@pytest.fixture
def reads(monkeypatch):
    """How many tokens each call of a model was given."""
    counts, read = [], Reader.read

    def counting(self, new, context_length):
        counts.append(len(new))
        return read(self, new, context_length)

    monkeypatch.setattr(Reader, "read", counting)
    return counts


def test_a_reply_continues_the_rendered_messages_until_the_turn_ends(folder):
    chatting = load(folder)
    prompt = chatting.encode_chat(QUESTION)
    assert prompt == chatting.encode_chat("w7 w8 w9") == [1, 7, 8, 9, 3, 2]
    want = list(chatting.generate(prompt, max_tokens=12))
    assert "".join(chatting.chat(QUESTION, max_tokens=12)) == words(want)
    end = list(dict.fromkeys(want))[1]
    ending = load(folder, eos_token=f"w{end}")
    assert "".join(ending.chat(QUESTION)) == words(want[: want.index(end)])


@pytest.mark.parametrize("style", ["genai", "optimum", "hybrid"])
@pytest.mark.parametrize("opening", ["", "w5"])
def test_the_next_turn_reads_only_what_is_new(folder, reads, style, opening):
    """With an `opening`, the template drops part of what the model has read from the history."""
    onnx.save(decoder(style), folder / "onnx" / "model.onnx")
    chatting, options = load(folder), {"max_tokens": 6, "variables": {"opening": opening}}
    reply = "".join(chatting.chat(QUESTION, **options))
    messages = [*QUESTION, {"role": "assistant", "content": reply}, *QUESTION]
    prompt = chatting.encode_chat(messages, variables=options["variables"])
    reads.clear()
    second = "".join(chatting.chat(messages, **options))
    assert sum(reads) - 5 <= len(prompt) - (5 if opening else 11)
    assert second == words(chatting.generate(prompt, max_tokens=6))
    assert "".join(chatting.chat(QUESTION, **options)) == reply


def test_templates_are_found_in_each_of_their_places(folder):
    named = [{"name": "default", "template": "w4"}, {"name": "tool_use", "template": "w5"}]
    assert load(folder, named).encode_chat("w1") == [4]
    assert load(folder, named).encode_chat("w1", variables={"tools": [{}]}) == [5]
    (folder / "chat_template.jinja").write_text("{{ bos_token }}\r\nw6", "utf-8-sig")
    assert load(folder).encode_chat("w1") == [39, 6]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "has no chat template"),
        ("{% if %}", "TemplateSyntaxError"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ raise_exception.__globals__.json }}", "SecurityError"),
        ("{{ messages[0].clear() }}", "SecurityError"),
        ("{% include 'tokenizer.json' %}", "no loader"),
    ],
)
def test_a_template_that_is_broken_or_leaves_the_sandbox_is_an_error(folder, template, words):
    with pytest.raises(dataflow.ModelError, match=words):
        load(folder, template).chat(QUESTION)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([], "a list of one dict or more"),
        (QUESTION[0], "a list of one dict or more"),
        (["w1"], "message 0 needs a 'role' and a 'content'"),
        ([*QUESTION, {"role": "user", "text": "w1"}], "message 1 needs"),
        ([{"role": "judge", "content": "w1"}], "refuses these messages: 'no such role'"),
    ],
)
def test_bad_messages_are_named(folder, messages, words):
    with pytest.raises(dataflow.FeedError, match=words):
        load(folder).chat(messages)


def test_the_example_answers_each_line(folder, monkeypatch, capsys):
    want = "".join(load(folder).chat("w7", max_tokens=200))
    monkeypatch.setattr("sys.stdin", io.StringIO("w7\nw8\n"))
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "chat.py"))["main"](str(folder))
    first, second, last = capsys.readouterr().out.split("\n")
    assert (first, second[:3], last) == (f"> {want}", "> w", "> ")
