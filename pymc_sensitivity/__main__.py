"""`python -m pymc_sensitivity`."""

import sys

from pymc_sensitivity.cli import main

sys.exit(main())
