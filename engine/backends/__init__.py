"""Backends turn a model into a plan. Tiling, batching, streams and graphs live above them."""
