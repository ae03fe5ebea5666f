"""Prior sensitivity for PyMC models, with no refit and no edit to the model."""

import lazy_loader

# Lazy, so that reading a saved trace never pays for importing PyMC. The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.1.0"
