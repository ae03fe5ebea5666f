"""Private upstream imports of the code that runs without PyMC."""

from arviz_base.utils import _subset_list as subset_list

__all__ = ["subset_list"]
