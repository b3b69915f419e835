"""Long and wide graphs. `python -m tests.scaling` prints how long they take to load and plan."""

import sys
import time

import numpy as np

import dataflow
from tests.support import model, node, normal


def chain(count, op_types=("Tanh", "Neg", "Transpose", "Identity", "Softmax")):
    nodes = [node(op_types[i % len(op_types)], f"v{i}", f"v{i + 1}") for i in range(count)]
    return model(nodes, {"v0": ["n", 8]}, f"v{count}")


def fan(count, op_type="Concat", **attributes):
    nodes = [node("Add", f"v0 c{i}", f"a{i}") for i in range(count)]
    nodes.append(node(op_type, " ".join(f"a{i}" for i in range(count)), **attributes))
    return model(nodes, {"v0": ["n", 8]}, "y", {f"c{i}": np.float32(i) for i in range(count)})


SHAPES = {"chain": chain, "wide": lambda count: fan(count, axis=0)}


def main(labels):
    feeds = {"v0": normal(2, 8)}
    for label in labels or SHAPES:
        build = SHAPES[label]
        dataflow.InferenceSession(build(50)).run(None, feeds)  # compiles the kernels
        for count in (5_000, 50_000):
            data, start = build(count).SerializeToString(), time.perf_counter()
            session = dataflow.InferenceSession(data)
            loaded = time.perf_counter()
            session.run(None, feeds)
            planned = time.perf_counter()
            print(f"{label} of {count}: load {loaded - start:.2f} s, plan {planned - loaded:.2f} s")
            del session


if __name__ == "__main__":
    main(sys.argv[1:])
