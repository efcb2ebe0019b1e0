"""Device code. Only the compiler imports it, so a warm start never loads Triton."""
