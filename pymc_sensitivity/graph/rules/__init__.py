"""One rule for each kind of prior, chosen by the type of its random operation."""
