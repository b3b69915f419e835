"""Trains the model that `dataflow demo` runs, and writes it with its held-out images.

python examples/train_digits.py dataflow/demo
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

DARKEST = 16


def main(folder: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        pixels, labels, test_size=0.2, random_state=0
    )
    network = MLPClassifier((64,), max_iter=1000, random_state=0).fit(train / DARKEST, train_labels)
    weights = {
        "w1": network.coefs_[0] / DARKEST,
        "b1": network.intercepts_[0],
        "w2": network.coefs_[1],
        "b2": network.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["sums"], "layer1"),
            helper.make_node("Relu", ["sums"], ["hidden"], "relu"),
            helper.make_node("Gemm", ["hidden", "w2", "b2"], ["scores"], "layer2"),
            helper.make_node("Softmax", ["scores"], ["probabilities"], "softmax"),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(value.astype(np.float32), name)
            for name, value in weights.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "digits.onnx")
    np.savez_compressed(folder / "digits.npz", pixels=test.astype(np.uint8), labels=test_labels)
    print(f"held-out accuracy: {network.score(test / DARKEST, test_labels):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
