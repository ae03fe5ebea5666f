import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.influence.edits import EDITS
from pymc_sensitivity.results.schema import FORMAT_VERSION, STATISTICS, EditStatus

PAIR = ("prior", "quantity")


def stored(roles, quantities=("g",), not_assessed=None):
    """A group in which nothing moves; every quantity has mean 1, sd 2 and interval (-0.5, 5)."""
    shape = len(roles), len(quantities)
    edited = np.array([role != "random effect" for role in roles.values()], bool)
    shift = np.zeros((*shape, len(EDITS), 4))
    shift[~edited] = shift[:, :, 5:] = np.nan
    posterior = {"mean": 1.0, "sd": 2.0, "lower": -0.5, "upper": 5.0}
    labels = {}
    for dim, names in zip(PAIR, (list(roles), list(quantities)), strict=True):
        parts = [name.rstrip("]").partition("[") for name in names]
        labels[dim] = names
        labels[f"{dim}_variable"] = dim, [part[0] for part in parts]
        labels[f"{dim}_index"] = dim, [json.dumps({"j": p[2]} if p[2] else {}) for p in parts]
    return xr.Dataset(
        {
            "norm": (PAIR, np.ones(shape)),
            "norm_mcse": (PAIR, np.full(shape, 0.1)),
            "influence": ((*PAIR, "point"), np.zeros((*shape, 1))),
            "reliable": (PAIR, np.ones(shape, bool)),
            "draws_reliable": (PAIR, np.ones(shape, bool)),
            "judged_without_norm": (PAIR, np.zeros(shape, bool)),
            "shift_unit": ("quantity", np.full(shape[1], 2.0)),
            **{
                name: (("prior", "edit"), np.full((shape[0], len(EDITS)), "", object))
                for name in ("edit_description", "unsettled")
            },
            "reason": (PAIR, np.full(shape, "", object)),
            "edit_shift": ((*PAIR, "edit", "statistic"), shift),
            "edit_shift_mcse": ((*PAIR, "edit", "statistic"), shift + 0.02),
            "edit_status": (("prior", "edit"), np.outer(edited, np.arange(len(EDITS)) < 5) * 1),
            **{f"posterior_{k}": ("quantity", np.full(shape[1], v)) for k, v in posterior.items()},
        },
        coords={
            **labels,
            "role": ("prior", list(roles.values())),
            "quantity_kind": ("quantity", ["continuous"] * shape[1]),
            "quantity_role": ("quantity", ["effect" if "[" in q else "main" for q in quantities]),
            "quantity_statistic": ("quantity", ["mean"] * shape[1]),
            "decision_probability": ("quantity", np.full(shape[1], np.nan)),
            "edit": list(EDITS),
            "statistic": list(STATISTICS),
        },
        attrs={
            "kind": "compute_sensitivity",
            "format_version": FORMAT_VERSION,
            "posterior_fingerprint": "",
            "not_assessed": json.dumps(not_assessed or {}),
        },
    )


def move(group, prior, sds, statistic="mean", error=0.01, quantity=slice(None)):
    where = {"prior": prior, "quantity": quantity, "edit": "scale halved", "statistic": statistic}
    group["edit_shift"].loc[where] = 2 * sds
    group["edit_shift_mcse"].loc[where] = 2 * error


def diagnosis(group):
    return pms.summary(group)["diagnosis"].iloc[0]


@pytest.mark.parametrize(
    ("statistic", "sds", "error", "status", "verdict"),
    [
        ("mean", 0.25, 0.01, 1, "robust"),
        ("mean", -0.35, 0.01, 1, "sensitive"),
        ("sd", 0.35, 0.01, 1, "sensitive"),
        ("upper", 0.4, 0.01, 1, "robust"),
        ("lower", 0.6, 0.01, 1, "sensitive"),
        ("mean", 0.32, 0.05, 1, "unreliable"),
        ("mean", 0.05, 0.5, 1, "unreliable"),
        ("mean", 0.1, 0.01, 2, "robust"),
        ("mean", 0.25, 0.01, 2, "unreliable"),
        ("mean", 0.5, 0.01, 2, "sensitive"),
        ("mean", np.nan, np.nan, 3, "unreliable"),
    ],
)
def test_verdict_follows_size_error_and_trust(statistic, sds, error, status, verdict):
    group = stored({"tau": "scalar"})
    move(group, "tau", sds, statistic, error)
    group["edit_status"][0, 0] = status
    assert diagnosis(group).startswith(verdict)


def test_says_which_edit_moves_what_and_which_way():
    group = stored({"tau": "scalar"})
    move(group, "tau", 0.95, "lower")
    row = pms.summary(group).loc["tau", "g"]
    assert row["diagnosis"] == (
        "sensitive: halving the prior's scale raises the 95% interval's lower end "
        "from -0.5 to 1.4 (0.95 sd), across zero"
    )
    assert (row["shift"], row["shift_sds"], row["statistic"]) == (1.9, 0.95, "lower")


def test_an_unreliable_norm_blocks_robust_and_unreliable_draws_block_both():
    group = stored({"tau": "scalar"})
    group["reliable"][:] = False
    group["reason"][:] = "far tail"
    assert diagnosis(group) == "unreliable: far tail"
    move(group, "tau", 1)
    assert diagnosis(group).startswith("sensitive")
    assert "far tail" in diagnosis(group)
    group["draws_reliable"][:] = False
    assert diagnosis(group) == "unreliable: far tail"


@pytest.mark.parametrize(("sd", "word"), [(0, "constant"), (np.nan, "finite"), (np.inf, "finite")])
def test_a_degenerate_quantity_is_never_robust(sd, word):
    group = stored({"tau": "scalar"})
    group["posterior_sd"][:] = group["shift_unit"][:] = sd
    assert diagnosis(group).startswith("unreliable")
    assert word in diagnosis(group)


def crowded():
    effects = [f"a[{j}]" for j in range(40)]
    roles = dict.fromkeys(effects, "random effect")
    roles |= {"a": "pooled random effect", "tau": "scalar", "mu": "scalar"}
    group = stored(roles, [*effects, "mu"], {"b": "improper prior"})
    group["norm"].values[np.diag_indices(40)] = 50
    move(group, "tau", 2, quantity=effects)
    move(group, "mu", 0.5, quantity="mu")
    return group


def test_random_effects_do_not_bury_the_rest():
    table = pms.summary(crowded())
    assert list(table.index[:-1]) == [("mu", "mu"), ("a", "mu"), ("tau", "mu")]
    assert table.lead[-1].endswith("shown. Some of them are sensitive to the prior on tau.")
    assert table["diagnosis"].iloc[-1] == "not assessed: improper prior"
    assert list(pms.summary(crowded(), top=None).index[:2]) == [("mu", "mu"), ("tau", "a[0]")]


@pytest.mark.parametrize("top", [0, 130, 200, 10_000])
def test_with_a_selection_top_is_the_head_of_the_whole_table(top):
    whole = pms.summary(crowded(), top=None)
    assert whole.index.is_unique
    assert len(whole) == 43 * 41 + 1
    every = {"var_names": ["a", "mu"], "prior_var_names": ["a", "tau", "mu", "b"]}
    assert list(pms.summary(crowded(), top=top, **every).index[:-1]) == list(whole.index[:-1][:top])
    assert whole.index[123] == ("a[0]", "mu")


def test_selection():
    table = pms.summary(crowded(), var_names="a", coords={"j": [3]}, prior_var_names=["mu"])
    assert list(table.index) == [("mu", "a[3]")]
    assert list(pms.summary(crowded(), prior_var_names="b").index) == [("b", "(all)")]


@pytest.mark.parametrize("top", [-1, 2.5, "all", True])
def test_bad_top(top):
    with pytest.raises(pms.SensitivityError, match="top must be"):
        pms.summary(crowded(), top=top)


def test_display_keeps_whole_diagnoses_and_treats_names_as_text():
    group = stored({"<b>\x1b": "scalar"})
    move(group, "<b>\x1b", 1)
    table = pms.summary(group)
    assert "raises the mean from 1.0 to 3.0" in repr(table)
    assert "\x1b" not in repr(table)
    assert "&lt;b&gt;" in table._repr_html_()
    assert "norm_mcse" not in repr(table[["norm"]])
    assert "Verdicts" not in repr(table.head(0))


def test_pymc_is_not_imported():
    code = "import sys, pymc_sensitivity as p; p.summary; sys.exit('pytensor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_imprecise_shift_is_quoted_with_its_error():
    group = stored({"tau": "scalar"})
    move(group, "tau", 2, "upper", error=0.5)
    assert diagnosis(group).endswith("from 5.0 to roughly 9.0 (2.00 +/- 0.50 sd)")


def test_the_tally_accounts_for_every_pair():
    roles = {"u": "pooled random effect", "u[0]": "random effect", "u[1]": "random effect"}
    tally = pms.summary(stored(roles), top=1, prior_var_names="u").notes[0]
    assert tally.startswith("Verdicts: 1 robust. Single random effects make 2 more pairs")
    assert "1 of 3 pairs" in tally


def test_a_screened_figure_is_never_quoted_and_never_makes_a_pair_sensitive():
    group = stored({"tau": "scalar"})
    group["edit_status"][0, 0] = EditStatus.SCREENED
    move(group, "tau", 0.1)
    assert diagnosis(group).startswith("robust")
    assert pms.summary(group)["edit"].iloc[0] != "scale halved"
    move(group, "tau", 2)
    assert diagnosis(group).startswith("unreliable: the draws cannot show the effect of halving")
    assert pms.summary(group)["shift"].isna().all()


def test_a_precise_shift_at_the_limit_is_a_tie():
    group = stored({"tau": "scalar"})
    move(group, "tau", 0.305)
    assert diagnosis(group).endswith("a tie")
    move(group, "tau", 0.305, error=0.08)
    assert diagnosis(group).endswith("take more draws")


def test_the_printed_shift_names_its_statistic():
    group = stored({"tau": "scalar"})
    move(group, "tau", -0.31, "lower")
    assert repr(pms.summary(group)).splitlines()[3].split()[-3:] == ["-0.31", "lower", "robust"]
