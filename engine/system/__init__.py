"""What the runtime needs of the operating system: a cache, atomic writes and optional libraries."""
