"""The operators that onnxruntime's tools write."""
