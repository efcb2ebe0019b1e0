"""The layer for calibration and plan building. It never imports torch."""
