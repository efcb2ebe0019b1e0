"""The networks. Each maps (batch, bands, H, W) in [0, 1] to a larger image or a cloud map."""
