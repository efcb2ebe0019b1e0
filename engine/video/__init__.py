"""Video through the engine, with its sound and telemetry in step."""
