from . import examples as examples
from .analyses.asymptotic import asymptotic_influence as asymptotic_influence
from .analyses.sensitivity import compute_sensitivity as compute_sensitivity
from .analyses.what_if import what_if as what_if
from .attachment import attach as attach
from .errors import SensitivityError as SensitivityError
from .plots.influence import plot_influence as plot_influence
from .plots.norms import plot_norms as plot_norms
from .plots.what_if import plot_what_if as plot_what_if
from .results.summary import summary as summary

__version__: str
from .analyses.find_priors import find_priors as find_priors
from .analyses.hyperparameters import hyperparameter_sensitivity as hyperparameter_sensitivity
from .plots.hyperparameters import plot_hyperparameters as plot_hyperparameters
