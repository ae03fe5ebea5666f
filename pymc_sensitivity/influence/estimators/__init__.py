"""Estimators of an influence function, on bare arrays."""
