"""Compiles ONNX graphs onto fused FP16 and INT8 convolution kernels.

`graph` lowers a model to steps, `launch` picks each step's kernel and arguments, `compiler` turns
`kernels` into cubins, and `plan` runs them.
"""
