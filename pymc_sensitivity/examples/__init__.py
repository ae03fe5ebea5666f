"""Ready PyMC models with their data."""

from pymc_sensitivity.examples.cream import topical_cream
from pymc_sensitivity.examples.fitting import fit
from pymc_sensitivity.examples.meta_analysis import three_studies
from pymc_sensitivity.examples.schools import eight_schools

__all__ = ["eight_schools", "fit", "three_studies", "topical_cream"]
