"""For each step: its kernel variant, its packed weights and its launch arguments."""
