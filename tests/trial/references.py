"""The truth, by long refits that use no code of the package.

`python -m tests.trial.references tuning|held-out [model ...]` adds the cases that the half's file
lacks. After changing a model or its priors, delete its rows there and its files in the cache.
"""

import argparse
import logging
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

from tests.trial.cases import HALVES
from tests.trial.fits import nominal_trace

NOMINAL = "nominal"
CHAINS = 4
QUANTILES = {"lower": 0.025, "median": 0.5, "upper": 0.975}
KEYS = ["model", "case", "quantity"]


def path_of(half):
    return Path(__file__).parent / f"references-{half}.csv"


def stored(half):
    """The half's references, indexed by model, case and quantity."""
    return pd.read_csv(path_of(half), index_col=KEYS)


def data_of(priors):
    return {
        f"{variable}_{key}": float(value)
        for variable, prior in priors.items()
        for key, value in prior.constants.items()
    }


def compile_with_data(study, priors):
    """Compile the model with the constants of these priors left open."""
    import nutpie  # Reading the stored references does not need it.

    def variable(name, **kwargs):
        held = {key: model[f"{name}_{key}"] for key in priors[name].constants}
        return priors[name].with_constants(**held).variable(name, **kwargs)

    with pm.Model() as model:
        for name, value in data_of(priors).items():
            pm.Data(name, value)
        study.write(variable)
    return nutpie.compile_pymc_model(model, freeze_model=False, var_names=study.var_names)


def long_refit(compiled, priors, draws, seed):
    import nutpie

    return nutpie.sample(
        compiled.with_data(**data_of(priors)),
        draws=draws // CHAINS,
        tune=500,
        chains=CHAINS,
        cores=1,
        target_accept=0.98,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
    )


def quantities(posterior, var_names):
    """Each quantity's label and its draws, shaped (chain, draw)."""
    for name in var_names:
        draws = posterior[name]
        if draws.ndim == 2:
            yield name, draws.to_numpy()
            continue
        (dim,) = draws.dims[2:]
        for label in draws[dim].to_numpy():
            yield f"{name}[{label}]", draws.sel({dim: label}).to_numpy()


def statistics(draws):
    values = {"mean": draws.mean(), "sd": draws.std(ddof=1)}
    errors = {name: array_stats.mcse(draws, method=name) for name in values}
    for name, prob in QUANTILES.items():
        values[name] = np.quantile(draws, prob)
        errors[name] = array_stats.mcse(draws, method="quantile", prob=prob)
    return {
        **{name: f"{value:.5g}" for name, value in values.items()},
        **{f"{name}_mcse": f"{error:.2g}" for name, error in errors.items()},
        "rhat": f"{array_stats.rhat(draws):.3f}",
    }


def add_references(half, study):
    path, compiled = path_of(half), {}
    done = {key[:2] for key in stored(half).index} if path.exists() else set()
    for name, case in ({NOMINAL: None} | {case.name: case for case in study.cases()}).items():
        if (study.name, name) in done:
            continue
        start, priors = time.process_time(), study.priors_under(case)
        families = tuple(prior.family for prior in priors.values())
        if families not in compiled:
            compiled[families] = compile_with_data(study, priors)
        # Every shift shares the nominal refit's error, so that refit is longer.
        draws = study.reference_draws * (1 if case else 3)
        seed = zlib.crc32(f"{study.name} {name}".encode())
        trace = long_refit(compiled[families], priors, draws, seed)
        sampling = {"draws": draws, "divergences": int(trace.sample_stats["diverging"].sum())}
        rows = pd.DataFrame(
            {"model": study.name, "case": name, "quantity": label, **statistics(x), **sampling}
            for label, x in quantities(trace.posterior, study.var_names)
        )
        rows.to_csv(path, mode="a", header=not path.exists(), index=False)
        print(f"{study.name}, {name}: {time.process_time() - start:.1f} s", flush=True)


def chosen_studies(parser):
    """Parse a command line that names a half and, optionally, some of its models."""
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    studies = {study.name: study for study in HALVES[arguments.half]}
    if not set(arguments.models) <= set(studies):
        parser.error(f"the {arguments.half} models are {', '.join(studies)}")
    return arguments, [studies[name] for name in arguments.models or studies]


def main():
    arguments, studies = chosen_studies(argparse.ArgumentParser(description=__doc__))
    logging.disable(logging.WARNING)
    for study in studies:
        nominal_trace(study)
        add_references(arguments.half, study)


if __name__ == "__main__":
    main()
