"""rs-infer, rs-stream, and what all the commands share."""
