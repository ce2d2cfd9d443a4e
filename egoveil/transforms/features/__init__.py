"""Ego4D's SlowFast 8x8 R101 features of masked video. Only `network` and `model` need torch."""
