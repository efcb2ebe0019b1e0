"""Reading rasters and photos, and the formats that results are written in."""
