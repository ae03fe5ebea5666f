"""Tests that a trace was drawn from a model, and drawn well. None changes a Fit."""
