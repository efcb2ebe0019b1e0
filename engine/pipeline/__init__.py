"""From frames to tiles to batches and back, and the runners that carry the batches."""
