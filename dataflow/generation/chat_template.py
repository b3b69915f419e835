"""Writes a conversation as the text that an instruct model was trained on."""

from __future__ import annotations

import datetime
import functools
import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from dataflow.pretrained import Pretrained, import_extra, special_tokens
from tensor_map.errors import FeedError, ModelError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.plain_thread import sheltered

_FILE = "chat_template.jinja"


def read_template(files: Pretrained, has_tools: bool) -> str:
    """The template's source, from wherever a release of transformers has kept it."""
    found: Any = files.read_text(_FILE)
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = found or files.read_json(name).get("chat_template")
    if isinstance(found, list):
        named = {one.get("name"): one.get("template") for one in found if isinstance(one, dict)}
        found = (has_tools and named.get("tool_use")) or named.get("default")
    if not isinstance(found, str) or not found:
        raise ModelError(
            f"{files.name!r} has no chat template, in {_FILE} or tokenizer_config.json: "
            "use an instruct model, or continue a text with `stream`"
        )
    return found


@sheltered
def render_chat(
    files: Pretrained, messages: list[Mapping[str, Any]], variables: Mapping[str, Any]
) -> str:
    """The template comes with the model, so it runs in a sandbox, and changes nothing."""
    given = {"tools": None, "documents": None, **special_tokens(files), **variables}
    source = read_template(files, has_tools=bool(given["tools"]))
    import_extra("jinja2")
    try:
        return str(_compiled(source).render({**given, "messages": messages}))
    except FeedError:
        raise
    except Exception as error:  # a template is a program, and may fail in any way
        reraise_interruption(error)
        raise ModelError(f"the chat template of {files.name!r} failed: {error!r}") from error


def checked_messages(messages: Any) -> list[Mapping[str, Any]]:
    """A string is one message from the user."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    is_several = isinstance(messages, Iterable) and not isinstance(messages, Mapping)
    listed = list(messages) if is_several else []
    if not listed:
        raise FeedError(f"messages is a list of one dict or more; got {reprlib.repr(messages)}")
    for position, message in enumerate(listed):
        is_whole = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not is_whole or (message.get("content") is None and not message.get("tool_calls")):
            raise FeedError(
                f"message {position} needs a 'role' and a 'content'; got {reprlib.repr(message)}"
            )
    return listed


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Any:
    """With the whitespace rules, functions and tags that transformers gives its templates."""
    from jinja2 import ext, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012  # as Jinja declares it

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, Generation]
    )
    environment.filters["tojson"] = _as_json  # Jinja's own escapes for HTML, and sorts keys
    environment.globals["raise_exception"] = _reject
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment.from_string(source)


def _as_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _reject(reason: object) -> NoReturn:
    raise FeedError(f"the model's chat template refuses these messages: {str(reason)!r}")
