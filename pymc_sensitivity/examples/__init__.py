"""Ready PyMC models with their data."""

from pymc_sensitivity.examples.cream import topical_cream
from pymc_sensitivity.examples.fitting import fit
from pymc_sensitivity.examples.hierarchies import gamma_exponential, normal_chain
from pymc_sensitivity.examples.meta_analysis import three_studies
from pymc_sensitivity.examples.schools import eight_schools
from pymc_sensitivity.examples.spatial import spatial_survey

__all__ = [
    "eight_schools",
    "fit",
    "gamma_exponential",
    "normal_chain",
    "spatial_survey",
    "three_studies",
    "topical_cream",
]
