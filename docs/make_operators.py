"""Writes docs/operators.md from the registry, ONNX's schemas and the list of known failures."""

from __future__ import annotations

import tomllib
from pathlib import Path

from onnx import defs

from dataflow.loading.expansion import has_body
from dataflow.loading.schemas import NEWEST
from nodes.custom import is_custom
from nodes.registry import ML_DOMAIN, registered

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "operators.md"

INTRODUCTION = f"""\
<!-- Written by `python docs/make_operators.py`. Edit that script, not this page. -->

# Operators

Models may import `ai.onnx` up to opset {NEWEST[""]} and `ai.onnx.ml` up to \
{NEWEST[ML_DOMAIN]}. Both engines run every
operator here: where the native engine has no kernel for a node, it runs the node's NumPy step.
A model with other operators gets one error at load that lists them all;
[custom-operators.md](custom-operators.md) shows how to add one.

## Conformance

`pytest tests/conformance` runs the node tests that the installed `onnx` generates, on both
engines, through `dataflow.backend`. That module has the `onnx.backend` interface (`prepare`,
`run_model`, `run_node`), so `onnx.backend.test.BackendTest(dataflow.backend)` works too.
All node tests pass but these:
"""

CHOICES = """
## Where the standard leaves a choice

| Operator | Behaviour |
|---|---|
| Random operators, Dropout in training | With `seed`, a node has its own stream, which starts \
when the model is loaded and runs on from call to call. The numbers are not onnxruntime's. |
| Cast, CastLike | A float that does not fit the integer type gives a number that depends on \
the engine and the processor. |
| Div, Mod | An integer division by zero is an error. |
| Pad | Negative pads crop first. `reflect` and `wrap` may be wider than the axis. |
| ScatterElements, ScatterND | Of several updates to one element without a reduction, the last \
wins. |
| DFT, STFT | A sample that is infinite or NaN makes every bin of its frames NaN. |
| Einsum | Each engine chooses the order of its sums and products, so an infinite operand may give \
NaN on one and an infinity on the other. |
| TopK, Unique | NaN is the largest value. TopK always sorts. |
| Softmax, LogSoftmax | Spelled out in other operators, either is fused into one node, which \
keeps log-probabilities near zero that the separate steps would round away. |
| Slice | As in onnxruntime, an end of the largest int32 or int64 means the start of the axis \
when the step is negative. |
| Reduce operators, ArgMax, ArgMin | As in PyTorch, a scalar may be reduced along axis 0 or -1. |
| Concat | As in onnxruntime, an input with no elements is left out where its shape does not fit. |
| GatherND | As in onnxruntime, data with a batch size of 1 serves every batch of indices. |
| Attention and MultiHeadAttention of `com.microsoft` | The options that onnxruntime has only for \
GPUs or for its beam search are errors: `do_rotary`, `past_present_share_buffer`, \
`cache_indirection` and a mask of rank 4. As in onnxruntime, a mask of one column hides nothing, \
any other must cover every key, and the last `unidirectional` query sees every key. |
| MoE, QMoE | As in onnxruntime, the last of equal logits is the highest, `gelu` is the form with \
tanh, and QMoE always normalises the weights that it takes from the logits. These are errors: a \
third layer (`fc3`), weights of 3 bits or of 4-bit or 8-bit floats, and `use_sparse_mixer`, which \
onnxruntime's CPU ignores. |
| CausalConvWithState, LinearAttention of `com.microsoft` | The options that onnxruntime has only \
for GPUs, such as `state_window`, are errors. |
| Inverse | A singular matrix is an error. onnxruntime gives infinities. |
| Loop | Without a `cond` input it still stops on the body's condition, as onnxruntime does. |
| RNN, GRU, LSTM | As in onnxruntime, `clip` does not bound LSTM's cell state, and a sequence of \
length zero ends with zero states. |
| Attention | A mask with one column broadcasts at opset 23, and is padded from opset 24. With one \
causal query and several new keys, the answer is the standard's, not onnxruntime's. A key or \
value that `is_causal`, a window or `nonpad_kv_seqlen` hides from a query is no part of its \
result, even if it is NaN. |
| AveragePool | With dilations, `count_include_pad` and `ceil_mode` together, the overhang counts. |
| Resize | `roi` does not change the output size that `scales` give. |
| NonMaxSuppression | A score equal to the threshold is dropped. |
| TfIdfVectorizer | `weights` are in the order of the pool. |
| StringNormalizer | It needs no system locale. An empty input gives an empty output. |

## Optional packages

| Extra | Needed by |
|---|---|
| `images` (Pillow) | ImageDecoder |
| `regex` (google-re2) | RegexFullMatch, and Tokenizer with any but the simplest patterns |
| `gguf` | DequantizePacked's IQ formats, for their codebooks |

## Operators by domain

"From" is the first opset at which the operator loads. A module is where its meaning is written;
"function" means that it is expanded from the body that its ONNX schema gives.
"""


#: The operators of `com.microsoft` that onnxruntime runs on its CPU and we do not, by reason.
REMAINING = {
    "They hold a whole search loop around a subgraph. Export the model without one, and use "
    "[`Decoder` or a growing step](generation.md).": (
        "BeamSearch GreedySearch Sampling WhisperBeamSearch"
    ),
    "They serve only inside such a loop, or to time Whisper's words after it.": (
        "BifurcationDetector DecoderMaskedMultiHeadAttention DynamicTimeWarping NGramRepeatBlock "
        "UnfoldTensor"
    ),
    "onnxruntime-genai's builder writes them only for CUDA or for its paged engine. For a CPU it "
    "writes LinearAttention and CausalConvWithState.": "GatedDeltaNet VarlenCausalConvWithState",
    "That builder writes it for Phi-3-small alone. Its block-sparse masks need a kernel of their "
    "own.": "SparseAttention",
    "Fusions for single families of models, which that builder does not write as of 0.18.": (
        "BranchwiseRMSNorm EngramGate GatherPacked HyperConnectionPostMix HyperConnectionPreMix "
        "MoEGroupRouter NGramHashMapping ScaledSiLU VarlenNGramHashMapping"
    ),
    "A standard operator has taken their place: Unsqueeze, ConvTranspose, Pad, Range or Unique.": (
        "ConvTransposeWithDynamicPads ExpandDims Pad Range Unique"
    ),
    "Its weights are packed in a private layout. Quantise to MatMulNBits.": "MatMulFpQ4",
    "It takes a sparse tensor, and a run has no such value here.": "SparseToDenseMatMul",
    "Layers of particular early models, which PyTorch's exporter and optimum do not write.": (
        "AttnLSTM MaxpoolWithMask WordConvEmbedding"
    ),
    "An example for authors of operators.": "SampleOp",
}

REMAINING_INTRODUCTION = """\
## Operators of com.microsoft that are not supported

onnxruntime 1.32 runs these on its CPU. Those that it runs only on other devices are not supported
either.
"""


def remaining_rows() -> list[str]:
    return [f"| {', '.join(names.split())} | {reason} |" for reason, names in REMAINING.items()]


def failure_rows() -> list[str]:
    text = (ROOT / "tests" / "conformance" / "known_failures.toml").read_text()
    return [
        f"| {', '.join(f'`{name}`' for name in group['tests'])} | {group['reason']} |"
        for group in tomllib.loads(text)["failures"]
    ]


def operator_rows() -> dict[str, list[str]]:
    schemas: dict[tuple[str, str], list[defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda one: one.since_version):
        schemas.setdefault((schema.domain, schema.name), []).append(schema)
    ours = {
        key: classes
        for key, classes in registered().items()
        if not any(map(is_custom, classes.values()))
    }
    rows: dict[str, list[str]] = {}
    for domain, name in sorted({*schemas, *ours}):
        history, classes = schemas.get((domain, name), []), ours.get((domain, name))
        expanded = [schema.since_version for schema in history if has_body(schema)]
        if classes:
            first = max(min([*classes, *expanded]), history[0].since_version if history else 1)
            module = classes[max(classes)].__module__.replace(".", "/")
            cells = f"{first} | `{module}.py`"
        else:
            cells = f"{expanded[0]} | function" if expanded else "| not supported"
        rows.setdefault(domain or "ai.onnx", []).append(f"| {name} | {cells} |")
    return rows


def render() -> str:
    lines = [INTRODUCTION, "| Test | Reason |", "|---|---|", *failure_rows(), CHOICES]
    for domain, rows in operator_rows().items():
        lines += [f"### {domain}\n", "| Operator | From | Module |", "|---|---|---|", *rows, ""]
    lines += [REMAINING_INTRODUCTION, "| Operators | Reason |", "|---|---|", *remaining_rows(), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
