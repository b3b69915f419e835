"""The activation functions that RNN, GRU and LSTM name in their attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nodes.elementwise.activations import sigmoid
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError


def _affine(x: Array, alpha: float, beta: float) -> Array:
    return np.add(np.multiply(x, alpha, x), beta, x)


def _scaled_tanh(x: Array, alpha: float, beta: float) -> None:
    np.multiply(np.tanh(np.multiply(x, beta, x), x), alpha, x)


def _elu(x: Array, alpha: float) -> None:
    np.copyto(x, alpha * np.expm1(x), where=x < 0)


#: Each works in place. The defaults of its alpha and beta follow; None where there is none.
_FUNCTIONS: dict[str, tuple[Callable[..., object], tuple[float | None, ...]]] = {
    "Affine": (_affine, (1.0, 0.0)),
    "Elu": (_elu, (1.0,)),
    "HardSigmoid": (lambda x, *line: np.clip(_affine(x, *line), 0, 1, x), (0.2, 0.5)),
    "LeakyRelu": (lambda x, alpha: np.multiply(x, alpha, x, where=x < 0), (0.01,)),
    "Relu": (lambda x: np.maximum(x, 0, out=x), ()),
    "ScaledTanh": (_scaled_tanh, (None, None)),
    "Sigmoid": (lambda x: sigmoid(x, x), ()),
    "Softplus": (lambda x: np.logaddexp(x, 0, x), ()),
    "Softsign": (lambda x: np.divide(x, np.abs(x) + 1, x), ()),
    "Tanh": (lambda x: np.tanh(x, x), ()),
    "ThresholdedRelu": (lambda x, alpha: np.copyto(x, 0, where=x <= alpha), (1.0,)),
}
_SPELLINGS = {name.lower(): name for name in _FUNCTIONS}


class GateFunction(NamedTuple):
    name: str
    parameters: tuple[float, ...]
    clip: float | None  # the bound on its input

    def __call__(self, x: Array) -> None:
        if self.clip is not None:
            np.clip(x, -self.clip, self.clip, x)
        _FUNCTIONS[self.name][0](x, *self.parameters)


def gate_functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[GateFunction]:
    """Only a function that has an alpha, or a beta, uses one up."""
    supplies, functions = (iter(alphas), iter(betas)), []
    for given in names:
        name = _SPELLINGS.get(given.lower())
        if name is None:
            raise ModelError(f"activation {given!r} is not one of {', '.join(_FUNCTIONS)}")
        found = [next(*pair) for pair in zip(supplies, _FUNCTIONS[name][1], strict=False)]
        parameters = tuple(number for number in found if number is not None)
        if len(parameters) < len(found):
            raise ModelError(f"activation {name} needs an alpha and a beta")
        functions.append(GateFunction(name, parameters, clip))
    return functions
