"""Sensitivity of the posterior predictive density."""
