"""A file job: a list of independent blocks, each committed atomically, then assembled."""
