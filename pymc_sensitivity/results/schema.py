"""The kinds of result, and the layout of the `sensitivity` group."""

from enum import IntEnum, StrEnum


class Kind(StrEnum):
    """The call that made a result, as its attribute `kind` holds it."""

    SENSITIVITY = "compute_sensitivity"
    PREDICTIVE = "compute_predictive_sensitivity"
    WHAT_IF = "what_if"
    SWEEP = "sweep"
    DATA_INFLUENCE = "data_influence"
    LEVELS = "compare_levels"
    TIPPING_POINT = "tipping_point"
    WORST_CASE = "worst_case"
    CONTAMINATION = "contamination_bounds"
    HYPERPARAMETERS = "hyperparameter_sensitivity"
    ASYMPTOTIC = "asymptotic_influence"


GROUP = "sensitivity"
PREDICTIVE_GROUP = "predictive_sensitivity"
#: PyMC's own groups of predictions, and that of the new data behind them.
PREDICTED_GROUPS = ("predictions", "posterior_predictive")
NEW_DATA_GROUP = "predictions_constant_data"
FORMAT_VERSION = 2

#: Values of the `statistic` coordinate. The ends are those of the central 95% interval.
STATISTICS = ("mean", "sd", "lower", "upper")


class EditStatus(IntEnum):
    """Values of `edit_status`: where an edit's shifts come from."""

    NOT_APPLICABLE = 0
    REWEIGHTED = 1
    #: Only in format 1: extrapolated, with an error that ignores the bias.
    FIRST_ORDER = 2
    #: There is no figure.
    UNTRUSTED = 3
    MOVED = 4
    #: A rough figure, whose error allows for its bias. It can only show that an edit is harmless.
    SCREENED = 5


#: The `role` of a row that has edits, and no norm or curve.
WHOLE = "whole"

_PAIR = ("prior", "quantity")
VARIABLES = {
    "norm": _PAIR,
    "norm_mcse": _PAIR,
    "gross_error": _PAIR,
    "gross_error_mcse": _PAIR,
    # True where the curve still rises at the end of its range, so that the supremum is larger.
    "gross_error_is_lower_bound": _PAIR,
    "reliable": _PAIR,
    # Empty where reliable; otherwise phrases joined by "; ".
    "reason": _PAIR,
    # False where the draws themselves are in doubt, which spoils the edits as well as the norm.
    "draws_reliable": _PAIR,
    # True where the verdict needs no reliable norm: for a probability, a quantity with no sd, or
    # a whole prior.
    "judged_without_norm": _PAIR,
    "influence": (*_PAIR, "point"),
    "influence_mcse": (*_PAIR, "point"),
    # NaN for an edit that does not apply, and for single random effects.
    "edit_shift": (*_PAIR, "edit", "statistic"),
    "edit_shift_mcse": (*_PAIR, "edit", "statistic"),
    "edit_status": ("prior", "edit"),
    # "Normal(0, 0.5) in place of Normal(0, 1)"; empty where the edited prior has no name.
    "edit_description": ("prior", "edit"),
    # Why no more draws were moved for an edit that needed them; else empty.
    "unsettled": ("prior", "edit"),
    # Increasing along `point`. A discrete prior with fewer values is padded with NaN.
    "z": ("prior", "point"),
    "prior_density": ("prior", "point"),
    "posterior_density": ("prior", "point"),
    "posterior_mean": ("quantity",),
    "posterior_mean_mcse": ("quantity",),
    "posterior_sd": ("quantity",),
    "posterior_lower": ("quantity",),
    "posterior_upper": ("quantity",),
    # What shifts are measured in: the sd, or where there is none a quarter of the interval or so.
    "shift_unit": ("quantity",),
}
#: Stored only if some quantity is a probability, and NaN for the others.
PROBABILITY_VARIABLES = {
    f"edit_{name}{part}": (*_PAIR, "edit")
    for name in ("probability", "probit_shift")
    for part in ("", "_mcse")
}
#: Over `prior`, but not in format 1. `conflict_reason` says why a figure is NaN, or gives a caveat.
CONFLICT_VARIABLES = (
    "conflict",
    "conflict_reason",
    *(
        name + part
        for name in ("conflict_pvalue", "data_share", "data_estimate")
        for part in ("", "_mcse")
    ),
    *("data_lower", "data_upper", "prior_median", "prior_lower", "prior_upper"),
)
#: Stored only if some prior is a mixture, and NaN for the others.
COMPONENT_VARIABLES = {
    f"component_{name}": ("prior", "component")
    for name in ("prior_weight", "weight", "weight_mcse", "conflict_pvalue", "conflict_pvalue_mcse")
}
#: Beside them: each component as a distribution, or else by its median.
COMPONENT_FAMILY = "component_family"

#: Text coordinates beside the labels.
COORDINATES = {
    "prior_variable": "prior",
    # JSON object from each dimension to the element's coordinate, as text: {"arm": "active"}.
    "prior_index": "prior",
    "family": "prior",
    # "marginal", "noise", "score", "declared density", "implied marginal"; for a whole prior,
    # "strength" or "constants".
    "perturbed": "prior",
    # "scalar", "element", "random effect", "pooled", "pooled random effect" or "whole".
    "role": "prior",
    # "continuous" or "discrete"; "none" for a whole prior.
    "measure": "prior",
    # What is held and how, such as "quartiles by rescaling"; "none" if nothing is.
    "constraint": "prior",
    "estimator": "prior",
    "note": "prior",
    "quantity_variable": "quantity",
    "quantity_index": "quantity",
    # "continuous", "probability" (of an event) or "discrete".
    "quantity_kind": "quantity",
    # "named" by the user, a single random "effect" or what is made of one, or else "main".
    "quantity_role": "quantity",
    # What the norm and curve are of: "mean", "sd" or a quantile such as "q2.5". The label of any
    # but the mean reads "sd(tau)"; its edits and `posterior_*` values are those of "tau".
    "quantity_statistic": "quantity",
}

#: Attributes stored as JSON text: the call's settings, and objects from a name to a reason.
JSON_ATTRIBUTES = ("settings", "not_assessed", "quantities_left_out")
ATTRIBUTES = (
    "kind",
    "format_version",
    "package_version",
    "posterior_fingerprint",
    *JSON_ATTRIBUTES,
)
