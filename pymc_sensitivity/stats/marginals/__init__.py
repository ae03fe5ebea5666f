"""Implementations of `Marginal`.

A parameter is 0-d where all elements share it, (element,) where they differ, and (draw, element)
or (draw, 1) where it is random. So the class that describes a fixed prior also gives the scores
of a conditional one.
"""
