"""One rule for each kind of prior."""
