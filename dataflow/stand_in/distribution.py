"""What `importlib.metadata` is told of the onnxruntime that this runtime stands in for."""

from __future__ import annotations

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from dataflow.stand_in import environment


class StandInDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {environment.VERSION}\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
