"""Sphinx settings. The build needs no network."""

import shutil
from pathlib import Path

import pymc_sensitivity

project = "pymc-sensitivity"
release = pymc_sensitivity.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "code"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False

myst_enable_extensions = ["amsmath", "colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
add_module_names = False
autodoc_typehints = "none"
napoleon_use_param = False
napoleon_use_rtype = False

# The notebooks are shown with their stored output; CI executes them separately.
nb_execution_mode = "off"
_docs = Path(__file__).parent
shutil.rmtree(_docs / "notebooks", ignore_errors=True)
(_docs / "notebooks").mkdir()
for _notebook in _docs.parent.glob("notebooks/*.ipynb"):
    shutil.copy(_notebook, _docs / "notebooks")
