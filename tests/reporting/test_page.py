import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.errors import StaleResultError
from pymc_sensitivity.results.numbers import with_error
from tests.alternatives.test_what_if import located
from tests.results import made_up
from tests.traces import trace_of


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.rows, self.text = set(), [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.text += data
        if self.lasttag in ("td", "b") and data.strip():
            self.rows[-1].append(data)

    def figure_texts(self):
        images = [ElementTree.fromstring(base64.b64decode(x.split(",")[1])) for x in self.links]
        return [{text.strip() for text in image.itertext()} for image in images]


@pytest.mark.filterwarnings("error")
def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    names = ["a$b$c", "<script>x</script>", "p|q & größe", "効果"]
    group = made_up.group(sites=made_up.AWKWARD, quantities=names)
    page = Page(pms.report(group, tmp_path / "page.html", title="<i>Trial", top=None))
    assert not page.tags & {"script", "i", "link"}
    assert all(link.startswith("data:image/svg+xml") for link in page.links)
    assert all(name in page.text for name in [*names, "<i>Trial", "alpha[$\\frac{$]"])
    assert [set(names) <= texts for texts in page.figure_texts()] == [True, True]
    assert not plt.get_fignums()


def test_the_page_gives_verdicts_numbers_omissions_and_the_source(tmp_path):
    group = made_up.group(sites=["s"])
    group["norm"][0, 0], group["norm_mcse"][0, 0] = 0.4321, 0.012
    group["reliable"][1, 1], group["reason"][1, 1] = False, "too few draws"
    page = Page(pms.report(group, tmp_path / "page.html"))
    assert "Sensitive to the prior on tau: " in page.text
    assert "The draws cannot judge the prior on alpha. There is no verdict on flat." in page.text
    starts = [row[:3] for row in page.rows]
    assert ["tau", "tau", "0.432 ± 0.012"] in starts
    assert ["alpha", "g", "unreliable"] in starts
    assert ["flat", "the prior is improper"] in starts
    assert "Gustafson, P. (1996)" in page.text and "2 × 50 posterior draws" in page.text


def test_a_page_on_which_nothing_was_assessed_claims_nothing(tmp_path):
    page = Page(pms.report(made_up.group(), tmp_path / "page.html", prior_var_names="flat"))
    assert "There is no verdict on flat." in page.text
    assert "No ordinary edit" not in page.text and not page.links


def test_further_results_get_their_sections(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1.0])
    draws = np.random.default_rng(0).normal(0.5, 0.5**0.5, (2, 2000))
    idata, other = (trace_of(model, mu=part) for part in draws)
    wider = {"mu": pm.Normal.dist(0, 1.5)}
    with model:
        pms.compute_sensitivity(idata)
        pms.compute_predictive_sensitivity(idata, wider)
        results = [
            pms.what_if(idata, wider),
            pms.hyperparameter_sensitivity(idata),
            pms.compare_levels(idata, wider),
        ]
        foreign = [
            pms.what_if(other, wider),
            pms.hyperparameter_sensitivity(other),
            pms.compare_levels(other, wider),
        ]
    with pm.Model() as unrelated:
        pm.Normal("y", pm.Normal("nu", 0, 1), 1, observed=[1.0])
        foreign.append(pms.compare_levels(trace_of(unrelated, nu=draws[1]), {"nu": wider["mu"]}))
    page = Page(pms.report(idata, tmp_path / "page.html", results=results))
    # The section on alternatives has two figures.
    assert len(page.links) == 2 + len(results) + 2
    assert pms.supplement(results[0]).paragraph in page.text
    for result, name in (
        (results[1].isel(hyperparameter=0), "derivative"),
        (results[2], "total_variation"),
        (idata["predictive_sensitivity"], "kl"),
    ):
        assert with_error(result[name].item(), result[f"{name}_mcse"].item()) in page.text
    unmixed = trace_of(model, mu=np.linspace(8, 10, 2000))
    rivals = pms.what_if(idata, {"far": unmixed, "near": wider}, model=model)
    page = Page(pms.report(idata, tmp_path / "page.html", results=rivals))
    written = pms.supplement(rivals, var_names="mu")
    far, near = (next(row for row in page.rows if name in row) for name in ("far", "near"))
    assert "withheld" in far and written.table["Why withheld"][1] in far
    assert written.table["95% interval"][2] in near
    assert written.paragraph.partition(". ")[0] in page.text
    for result in foreign:
        with pytest.raises(StaleResultError, match=f"{result.attrs['kind']} comes from other"):
            pms.report(idata, tmp_path / "page.html", results=result)
    with pytest.raises(pms.SensitivityError, match="results takes"):
        pms.report(idata, tmp_path / "page.html", results=[wider])


def test_ratios_are_exponentiated_wherever_a_result_has_them(tmp_path):
    idata, model = located()
    pms.compute_sensitivity(idata, model=model, budget=0)
    odds = {"log odds": model["x"]}
    named = pms.what_if(idata, {"x.sigma": 1.5}, model=model, quantities=odds)
    along = pms.sweep(idata, "x.sigma", [1.5, 2], model=model, var_names="x")
    path = tmp_path / "page.html"
    page = Page(pms.report(idata, path, results=[named, along], ratios=["log odds", "x"]))
    for result, name in ((named, "log odds"), (along, "x")):
        assert pms.supplement(result, ratios=name).paragraph in page.text
    *_, forest, densities, curve = page.figure_texts()
    assert "odds" in forest & densities and "exp(x)" in curve
    for results, said in (([named], "not among"), ([], "needs a result of what_if")):
        with pytest.raises(pms.SensitivityError, match=said):
            pms.report(idata, path, results=results, ratios="x")


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((0.15204, 0.00091), "0.1520 ± 0.0009"),
        ((-0.0001, 0.012), "0.000 ± 0.012"),
        ((1234.5, 40), "1234 ± 40"),
        ((2.5e-9, 1e-10), "2.5e-09 ± 1e-10"),
        ((0.5, np.nan), "0.5"),
        ((np.nan, 1), ""),
    ],
)
def test_a_number_shows_the_digits_that_its_error_supports(estimate, text):
    assert with_error(*estimate) == text
