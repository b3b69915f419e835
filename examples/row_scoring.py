"""Exports a scikit-learn pipeline, and scores rows one at a time, as a service would.

pip install scikit-learn skl2onnx
python examples/row_scoring.py
"""

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dataflow


def main() -> None:
    rows, labels = make_classification(600, 8, random_state=0)
    rows = rows.astype(np.float32)
    trees = GradientBoostingClassifier(n_estimators=30, random_state=0)
    pipeline = make_pipeline(StandardScaler(), trees).fit(rows[:500], labels[:500])
    # Without ZipMap the probabilities are an array, and no dict is built for each row.
    model = to_onnx(pipeline, rows[:1], options={"zipmap": False})

    session = dataflow.InferenceSession(model)
    step = session.bind({"X": rows[:1]})
    features, probabilities = step.inputs["X"][0], step.outputs["probabilities"][0]

    def score(row: np.ndarray) -> float:
        features[...] = row
        step()
        return float(probabilities[1])

    scores = np.array([score(row) for row in rows[500:]])
    agree = np.isclose(scores, pipeline.predict_proba(rows[500:])[:, 1], atol=1e-5)
    print(f"{agree.sum()} of {len(scores)} scores agree with scikit-learn")


if __name__ == "__main__":
    main()
