"""Each format encodes blocks apart from one another, and joins them without decoding."""
