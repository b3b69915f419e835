"""Steers a mass to a target, calling a policy at every tick with no check and no allocation.

python examples/control_loop.py
"""

import numpy as np
import onnx.parser

import dataflow

# A policy that was trained would be loaded from its path. This one is a saturating PD controller.
POLICY = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    policy (float[1, 2] observation) => (float[1, 1] force)
    <float[2, 1] gains = {-4.0, -3.0}, float strongest = {2.0}>
    {
        demand = MatMul(observation, gains)
        limited = Tanh(demand)
        force = Mul(limited, strongest)
    }
""")
TARGET, TICK, TICKS = 1.0, 0.001, 10_000


def main() -> None:
    session = dataflow.InferenceSession(POLICY)
    step = session.bind({"observation": np.zeros((1, 2), np.float32)})
    observation, force = step.inputs["observation"][0], step.outputs["force"][0]

    position = velocity = 0.0
    for _ in range(TICKS):
        observation[0], observation[1] = position - TARGET, velocity
        step()
        velocity += float(force[0]) * TICK
        position += velocity * TICK
    print(f"position after {TICKS * TICK:.0f} s: {position:.3f} (target {TARGET:.3f})")


if __name__ == "__main__":
    main()
