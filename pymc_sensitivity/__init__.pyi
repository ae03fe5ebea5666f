from . import examples as examples
from .analyses.asymptotic import asymptotic_influence as asymptotic_influence
from .analyses.sensitivity import compute_sensitivity as compute_sensitivity
from .errors import SensitivityError as SensitivityError
from .results.summary import summary as summary

__version__: str
