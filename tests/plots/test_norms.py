import io

import numpy as np
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.results.trace import read_result
from pymc_sensitivity.results.verdict import judge
from tests.results import made_up

pytestmark = pytest.mark.filterwarnings("error")
EVERY_PRIOR = {"prior_var_names": ["tau", "alpha"]}


def tick_labels(axes):
    return [label.get_text().removesuffix(" (pooled)") for label in axes.get_yticklabels()]


def test_priors_are_ranked_beside_their_own_labels():
    group = made_up.group(sites=range(300))
    viz = pms.plot_norms(group, var_names="g", top=10, **EVERY_PRIOR).viz
    labels = tick_labels(viz["plot"].item())
    drawn = viz["point/sensitivity"].item().get_offsets()[:, 0]
    np.testing.assert_array_equal(drawn, group["norm"].sel(quantity="g", prior=labels))
    assert len(labels) == 10 and {"tau", "alpha"} <= set(labels)
    assert (np.diff(drawn) >= 0).all()


def test_sensitive_and_unreliable_pairs_are_marked():
    group = made_up.group()
    group["reliable"].loc["alpha[s1]", "tau"] = False
    group["edit_shift_mcse"].loc["alpha", "tau"] = 1
    for kind in ("intervals", "heatmap"):
        viz = pms.plot_norms(group, var_names="tau", kind=kind, top=None).viz
        labels = tick_labels(viz["plot"].item())
        for mark, prior in {
            "sensitive": "tau",
            "undecided": "alpha",
            "unreliable": "alpha[s1]",
        }.items():
            ((_, y),) = viz[f"{mark}/sensitivity"].item().get_offsets()
            assert labels[round(y)] == prior


def test_the_heat_map_shades_by_the_deciding_shift_and_prints_the_norm():
    group = made_up.group(quantities=made_up.AWKWARD)
    viz = pms.plot_norms(group, kind="heatmap").viz
    viz["figure"].item().savefig(io.BytesIO())
    axes = viz["plot"].item()
    norms = group["norm"].sel(prior=tick_labels(axes)).values
    cells = viz["cells/sensitivity"].item().get_array().filled(np.nan)
    reach = judge(read_result(group).sel(prior=tick_labels(axes))).reach
    np.testing.assert_allclose(cells, reach)
    assert len(axes.texts) == norms.size
    for text in axes.texts:
        column, row = text.get_position()
        assert float(text.get_text()) == pytest.approx(norms[row, column], rel=0.01)


@pytest.mark.parametrize("kind", ["intervals", "heatmap"])
@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_other_back_ends_save_a_page_in_which_labels_stay_text(kind, backend, tmp_path):
    group = made_up.group(quantities=["<script>x</script>", "größe"])
    pms.plot_norms(group, kind=kind, backend=backend, top=None).savefig(tmp_path / "plot.html")
    page = (tmp_path / "plot.html").read_text(encoding="utf-8")
    assert "alpha[s2]" in page and "<script>x" not in page
