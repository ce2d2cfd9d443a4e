"""The Beam jobs, and the worker processes that they hand their steps to."""
