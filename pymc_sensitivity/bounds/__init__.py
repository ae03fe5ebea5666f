"""Extremes over a class of priors: worst cases, contamination bounds and tipping points."""
