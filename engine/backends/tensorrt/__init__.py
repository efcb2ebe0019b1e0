"""TensorRT 10.3 to 11 and TensorRT for RTX: built through Polygraphy, run on our own slots."""
