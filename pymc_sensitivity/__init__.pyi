from . import examples as examples
from .analyses.asymptotic import asymptotic_influence as asymptotic_influence
from .analyses.levels import compare_levels as compare_levels
from .analyses.predictive import compute_predictive_sensitivity as compute_predictive_sensitivity
from .analyses.sensitivity import compute_sensitivity as compute_sensitivity
from .analyses.what_if import what_if as what_if
from .attachment import attach as attach
from .errors import ModelMismatchError as ModelMismatchError
from .errors import SensitivityError as SensitivityError
from .errors import SensitivityWarning as SensitivityWarning
from .errors import StaleResultError as StaleResultError
from .plots.asymptotic import plot_asymptotic as plot_asymptotic
from .plots.influence import plot_influence as plot_influence
from .plots.levels import plot_levels as plot_levels
from .plots.norms import plot_norms as plot_norms
from .plots.predictive import plot_predictive as plot_predictive
from .plots.what_if import plot_what_if as plot_what_if
from .reporting.page import report as report
from .results.summary import summary as summary

__version__: str
from .analyses.bounds.contamination import contamination_bounds as contamination_bounds
from .analyses.bounds.tipping import tipping_point as tipping_point
from .analyses.bounds.worst_case import worst_case as worst_case
from .analyses.find_priors import find_priors as find_priors
from .analyses.hyperparameters import hyperparameter_sensitivity as hyperparameter_sensitivity
from .numerics.constraints import Constraint as Constraint
from .plots.hyperparameters import plot_hyperparameters as plot_hyperparameters
