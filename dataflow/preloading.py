"""Loads, at import, the libraries that all sessions share, so that no one session pays for them."""

import importlib
from contextlib import suppress

from onnx import defs

defs.has("Add")  # onnx builds all its schemas on the first look-up

with suppress(Exception):  # the first native session warns, and says why
    importlib.import_module("dataflow.native.engine")
