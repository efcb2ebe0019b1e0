"""What an output holds beside its pixels: georeference, tags and camera metadata."""
