"""The HTML report. Reads results only, and never imports PyMC."""
