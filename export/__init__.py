"""The PyTorch side: generators, their checkpoints, and export to ONNX."""
