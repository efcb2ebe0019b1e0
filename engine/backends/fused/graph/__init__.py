"""From an ONNX graph to the steps that the kernels run."""
