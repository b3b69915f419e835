"""Spreads batches over a Dask cluster. The session is pickled, weights and all, once per worker.

pip install distributed
python examples/dask_cluster.py
"""

from importlib.resources import files

import numpy as np
from distributed import Client, LocalCluster

import dataflow


def classify(pixels: np.ndarray, session: dataflow.InferenceSession) -> np.ndarray:
    (probabilities,) = session.run(None, {"pixels": pixels})
    return probabilities.argmax(axis=1)


def main() -> None:
    demo = files("dataflow.demo")
    # Dask already keeps every core busy, so each run stays on one.
    session = dataflow.InferenceSession((demo / "digits.onnx").read_bytes(), threads=1)
    with (demo / "digits.npz").open("rb") as file, np.load(file) as images:
        pixels, labels = images["pixels"], images["labels"]

    # For many machines, give Client the address of their scheduler instead.
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster) as client:
        shared = client.scatter(session, broadcast=True)
        batches = client.map(classify, np.array_split(pixels, 8), session=shared)
        answers = np.concatenate(client.gather(batches))
    print(f"right on {(answers == labels).sum()} of {len(labels)} images")


if __name__ == "__main__":
    main()
