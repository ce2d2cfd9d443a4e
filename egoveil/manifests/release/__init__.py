"""What a release holds, who may be in it, and the documents that describe it."""
