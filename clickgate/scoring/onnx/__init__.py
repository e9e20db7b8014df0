"""A version as one standard ONNX file, for servers without Python."""
