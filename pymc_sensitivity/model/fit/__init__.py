"""Binding a trace to its model."""
