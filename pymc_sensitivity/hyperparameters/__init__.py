"""Derivatives in the constants of the priors."""
