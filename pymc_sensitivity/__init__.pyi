from . import examples as examples
from .analyses.sensitivity import compute_sensitivity as compute_sensitivity
from .errors import SensitivityError as SensitivityError

__version__: str
