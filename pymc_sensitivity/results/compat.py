"""Private upstream imports of the code that runs without PyMC."""

from arviz_base.utils import _subset_list as subset_list
from xarray.backends.file_manager import FILE_CACHE

__all__ = ["FILE_CACHE", "subset_list"]
