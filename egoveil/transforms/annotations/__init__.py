"""Reading labels from files, onto the canonical clock; and the words of narrations."""
