"""The work of a release: the gate, its files, its check, and withdrawal from it."""
