"""Compiles ONNX graphs onto fused FP16 and INT8 convolution kernels.

lowering -> passes -> launches -> compiler, tied together by plan.
"""
