"""Finds the node behind a NaN in a model's output.

python examples/hunting_a_nan.py
"""

import onnx.parser

import dataflow

# A softmax written out by hand, without subtracting the largest score first.
MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    classifier (float[batch, 3] scores) => (float[batch, 3] probabilities)
    <float temperature = {0.1}, int64[1] last = {-1}>
    {
        [sharpen] sharp = Div(scores, temperature)
        [exponentiate] weights = Exp(sharp)
        [add_up] total = ReduceSum(weights, last)
        [normalise] probabilities = Div(weights, total)
    }
""")


def main() -> None:
    session = dataflow.InferenceSession(MODEL)
    feeds = {"scores": [[0.1, 0.2, 0.3], [1.0, 2.0, 9.5]]}
    print(session.run(None, feeds)[0], end="\n\n")

    trace = session.trace(feeds)
    print(trace, end="\n\n")

    culprit = trace.first_non_finite
    print(f"{culprit.name} overflows on {trace['sharp'].max():.0f}")


if __name__ == "__main__":
    main()
