"""Model files, the registry and ONNX scoring."""
