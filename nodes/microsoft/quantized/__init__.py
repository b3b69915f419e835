"""The operators that onnxruntime's quantiser writes, on codes of 8 or 16 bits."""
