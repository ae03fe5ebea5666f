"""Everything that reads a PyMC model."""
