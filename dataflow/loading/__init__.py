"""From an ONNX file to a `Model`. No protobuf object outlives this package's functions."""
