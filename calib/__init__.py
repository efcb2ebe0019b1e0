"""Calibration, FP16 and INT8 models, and the drift gate. This package never imports torch."""
