"""A quiet, seeded fit for trying things out."""

from typing import Any

import pymc as pm


def fit(model: pm.Model, **sample_kwargs: Any) -> Any:
    """Sample a small model quietly and reproducibly, in this process.

    This is ``pm.sample`` with four chains, a fixed seed and ``target_accept=0.95``; keyword
    arguments override those.

    Examples
    --------
    >>> idata = pms.examples.fit(pms.examples.three_studies(), draws=500)
    >>> idata.posterior.sizes["draw"]
    500
    """
    defaults = {"chains": 4, "cores": 1, "random_seed": 1996, "target_accept": 0.95, "quiet": True}
    return pm.sample(model=model, **(defaults | sample_kwargs))
