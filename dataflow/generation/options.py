"""The options of a generation, which a call and the model's files give by transformers' names."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NoReturn

import numpy as np

from dataflow.misspellings import suggestion
from tensor_map.errors import FeedError, ModelError

#: Options that change the tokens and are not implemented, each with the value that asks nothing.
_REFUSED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("penalty_alpha", "encoder_no_repeat_ngram_size", "token_healing"), 0),
    **dict.fromkeys(("constraints", "force_words_ids", "dola_layers", "watermarking_config")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "forced_decoder_ids")),
    **dict.fromkeys(("exponential_decay_length_penalty", "stop_strings", "max_time")),
}
_REFUSED_IN_SAMPLING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
#: What older files hold for a key that nobody set, where that is not the option's default.
_UNSET_IN_FILES = {"max_length": 20, "top_k": 0, "seed": -1, "top_p": 0}


@dataclass(frozen=True)
class Options:
    """The options that are implemented. Each default changes nothing."""

    do_sample: bool = False
    temperature: float = 1
    top_k: int | None = None
    top_p: float = 1
    min_p: float = 0
    seed: int | None = None
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0
    max_length: int | None = None
    max_new_tokens: int | None = None
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = ()


_NEUTRAL = {one.name: one.default for one in fields(Options)} | _REFUSED | _REFUSED_IN_SAMPLING


def from_files(written: Mapping[str, Any]) -> dict[str, Any]:
    """The options among a file's keys that ask for something. Other keys change no token."""
    return {
        name: _number_in(value)
        for name, value in written.items()
        if name in _NEUTRAL
        and _number_in(value) not in (None, [], _NEUTRAL[name], _UNSET_IN_FILES.get(name))
    }


def choose_options(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    """A call's options, and the files' for those that it leaves out or gives as None."""
    for name in (*defaults, *given):
        if name not in _NEUTRAL:
            raise FeedError(f"there is no option {name!r}{suggestion(name, _NEUTRAL)}")
    given = {name: value for name, value in given.items() if value is not None}
    chosen = {name: value for name, value in defaults.items() if value is not None} | given
    checked = {}
    for name, value in chosen.items():
        try:
            if name in _CHECKS:
                checked[name] = _CHECKS[name](value, name)
            elif value != _NEUTRAL[name] and (name in _REFUSED or chosen.get("do_sample")):
                raise FeedError(f"{name}={reprlib.repr(value)} is not supported")
        except FeedError as error:
            if name in given:
                raise
            remedy = f"to generate without it, delete decoder.defaults[{name!r}]"
            raise ModelError(f"in the model's settings, {error}; {remedy}") from None
    return Options(**checked)


def count(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        _refuse(value, name, f"an integer from {least} up")
    return int(value)


def token_ids(given: Any, name: str) -> tuple[int, ...]:
    """One sequence, or a batch that holds just one."""
    try:
        ids = np.asarray(given if isinstance(given, np.ndarray | str | bytes) else list(given))
    except (TypeError, ValueError):
        ids = np.asarray(None)
    ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0)):
        _refuse(given, name, "one sequence of token ids")
    return tuple(ids.tolist())


def _number_in(value: Any) -> Any:
    """Files that were edited by hand spell 2 as "2" or 2.0. Anything else stays as it is."""
    try:
        number = float(value) if isinstance(value, str | float) else value
    except ValueError:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _refuse(value: Any, name: str, expected: str) -> NoReturn:
    raise FeedError(f"{name} is {expected}; got {reprlib.repr(value)}")


def _number(expected: str, fits: Callable[[Any], bool]) -> Callable[[Any, str], float]:
    def check(value: Any, name: str) -> float:
        if not isinstance(value, numbers.Real) or not fits(value):
            _refuse(value, name, expected)
        return float(value)

    return check


def _truth(value: Any, name: str) -> bool:
    if value not in (True, False):
        _refuse(value, name, "True or False")
    return bool(value)


def _sequences(value: Any, name: str) -> tuple[tuple[int, ...], ...]:
    if not isinstance(value, Iterable):
        _refuse(value, name, "a list of sequences of token ids")
    return tuple(filter(None, (token_ids(one, f"each of {name}") for one in value)))


def _biases(value: Any, name: str) -> tuple[tuple[tuple[int, ...], float], ...]:
    try:
        pairs = value.items() if isinstance(value, Mapping) else value
        biases = [(token_ids(ids, f"each of {name}"), float(bias)) for ids, bias in pairs]
    except (TypeError, ValueError):
        _refuse(value, name, "a list of pairs, each of token ids and a number")
    return tuple((ids, bias) for ids, bias in biases if ids)


#: For each field of `Options`: takes a value and its name, and gives the value in that form.
_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "do_sample": _truth,
    "temperature": _number("a number from 0 up", lambda value: 0 <= value < math.inf),
    "top_k": lambda value, name: count(value, name, least=1),
    "top_p": _number("a number above 0 and up to 1", lambda value: 0 < value <= 1),
    "min_p": _number("a number from 0 to 1", lambda value: 0 <= value <= 1),
    "repetition_penalty": _number("a number above 0", lambda value: 0 < value < math.inf),
    **dict.fromkeys(("seed", "no_repeat_ngram_size"), count),
    **dict.fromkeys(("min_length", "min_new_tokens", "max_length", "max_new_tokens"), count),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens"), token_ids),
    "bad_words_ids": _sequences,
    "sequence_bias": _biases,
}
