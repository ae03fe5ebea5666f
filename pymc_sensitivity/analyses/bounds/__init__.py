"""Finite changes of one prior: worst cases, contamination bounds and tipping points."""
