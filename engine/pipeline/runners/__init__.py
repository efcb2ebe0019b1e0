"""Runners carry batches of tiles through a plan: on the host, or through a GPU's slots."""
