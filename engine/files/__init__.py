"""Rasters and photos: reading them, carrying their metadata, and writing the results."""
