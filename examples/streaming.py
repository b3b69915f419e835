"""Follows the loudness of a stream, frame by frame, with state that the step carries itself.

python examples/streaming.py
"""

import numpy as np
import onnx.parser

import dataflow

# The state of a recurrent network is carried in the same way as this running level.
DETECTOR = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    detector (float[160] frame, float[1] level) => (bool[1] active, float[1] next_level)
    <float half = {0.5}, float threshold = {0.1}>
    {
        power = Mul(frame, frame)
        mean_power = ReduceMean(power)
        both = Add(level, mean_power)
        next_level = Mul(both, half)
        active = Greater(next_level, threshold)
    }
""")


def recording() -> np.ndarray:
    """Thirty frames of faint noise, with a tone in the middle ten."""
    frames = np.random.default_rng(0).normal(0, 0.01, (30, 160))
    frames[10:20] += np.sin(np.arange(160) / 3)
    return frames


def main() -> None:
    session = dataflow.InferenceSession(DETECTOR)
    step = session.bind({"frame": np.zeros(160), "level": [0]}, carry={"next_level": "level"})
    for name, frames in (("cut short", recording()[:15]), ("whole", recording())):
        step.reset()  # or the first recording's level would leak into the second
        marks = ""
        for frame in frames:
            step.inputs["frame"][...] = frame
            step()
            marks += "#" if step.outputs["active"][0] else "."
        print(f"{name:10} {marks}")


if __name__ == "__main__":
    main()
