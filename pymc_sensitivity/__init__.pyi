from . import examples as examples
from .analyses.asymptotic import asymptotic_influence as asymptotic_influence
from .analyses.sensitivity import compute_sensitivity as compute_sensitivity
from .attachment import attach as attach
from .errors import SensitivityError as SensitivityError
from .plots.influence import plot_influence as plot_influence
from .plots.norms import plot_norms as plot_norms
from .results.summary import summary as summary

__version__: str
from .analyses.find_priors import find_priors as find_priors
