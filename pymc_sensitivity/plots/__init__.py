"""One plot a file. Plots read stored results only."""
