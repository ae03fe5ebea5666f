"""Estimators on plain arrays: no model, no trace, no labels."""
