"""Photos, rasters and folders of them."""
