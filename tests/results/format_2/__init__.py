"""Traces of format version 2, one saved by each version of PyMC. Later releases must read them.

Each is the three-study example with 2 x 500 draws and the decision "größe > 0", and holds both of
this package's groups.
"""
