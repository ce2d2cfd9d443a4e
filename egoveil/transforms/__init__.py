"""Media work as plain functions. Nothing here imports Beam."""
