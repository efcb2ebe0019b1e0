"""Opens rasters and photos, and works out their bands, gaps and range."""
