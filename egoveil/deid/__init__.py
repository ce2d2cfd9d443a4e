"""Pictures in, masks out, and the fill. Nothing here knows about storage or files."""
