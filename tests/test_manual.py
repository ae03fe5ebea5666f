"""The manual's reference pages list what the code has."""

from pathlib import Path

import pymc_sensitivity as pms
from pymc_sensitivity.results import schema

DOCS = Path(__file__).parents[1] / "docs"


def test_the_api_page_has_every_public_name():
    page = (DOCS / "api.md").read_text(encoding="utf-8")
    names = {*pms.__all__, *(f"examples.{name}" for name in pms.examples.__all__)} - {"examples"}
    assert [name for name in names if f"pymc_sensitivity.{name}\n" not in page] == []


def test_the_format_page_has_everything_that_is_stored():
    page = (DOCS / "format.md").read_text(encoding="utf-8")
    names = [*schema.VARIABLES, *schema.COORDINATES, *schema.ATTRIBUTES]
    names += [*schema.CONFLICT_VARIABLES, *schema.COMPONENT_VARIABLES, schema.COMPONENT_FAMILY]
    assert [name for name in names if f"`{name}`" not in page] == []
