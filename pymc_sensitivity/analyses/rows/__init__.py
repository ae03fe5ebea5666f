"""The rows of the `sensitivity` group: which there are, and how each is estimated."""
