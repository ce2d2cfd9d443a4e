"""What reviewers see and decide, as plain functions."""
