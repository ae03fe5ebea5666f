"""Changes of coordinates, learned from draws and their gradients, that make a density rounder."""
