"""The posterior under another prior: `what_if` and `compare_levels`."""
