"""One trainer, and a small recipe for each model."""
