"""Exports a scikit-learn pipeline, and scores rows one at a time, as a server's threads would.

pip install scikit-learn skl2onnx
python examples/row_scoring.py
"""

from concurrent.futures import ThreadPoolExecutor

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

    def score(row: np.ndarray) -> float:
        """Threads may share `run`. A bound step has one set of buffers, and is for one thread."""
        (probabilities,) = session.run(["probabilities"], {"X": row[None]})
        return float(probabilities[0, 1])

    with ThreadPoolExecutor(4) as requests:
        scores = np.array(list(requests.map(score, rows[500:])))
    agree = np.isclose(scores, pipeline.predict_proba(rows[500:])[:, 1], atol=1e-5)
    print(f"{agree.sum()} of {len(scores)} scores agree with scikit-learn")


if __name__ == "__main__":
    main()
