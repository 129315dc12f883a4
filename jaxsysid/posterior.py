"""`posterior`: a model's log density, evidence, covariance and mean, for use in other programs."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsysid._tools import is_traced
from jaxsysid.data import Data, as_floats, unnamed
from jaxsysid.estimates.base import Estimate
from jaxsysid.fit import Model, checked_arguments, checked_data, family
from jaxsysid.methods.posterior import Posterior
from jaxsysid.status import FitError, Status


def posterior(
    model: Model | Estimate, data: Data | Sequence[Data] | None = None, *, noise: Any = None
) -> Posterior:
    """The posterior of a model's unknowns under Gaussian noise, at its present hyperparameters.

    `model` is an estimate, whose own data are the default, or a model with every size given. A
    block model keeps its priors, units and knots. `noise` is the standard deviation of each output:
    by default a block model's own, while a grey-box model's is integrated out.
    """
    if isinstance(model, Estimate):
        model.raise_if_failed()
        if model.filtered:
            raise ValueError("This estimate allows for process noise, and a posterior does not.")
        data = model.trusted_data if data is None else data
        model = model.model
    model = checked_arguments(model, None, jnp.zeros(()))[0]
    kind, experiments = family(model), checked_data(model, data)  # type: ignore[arg-type]
    if kind.is_open(model):
        raise ValueError(f"{model} leaves a size open. Fit it first, and pass the estimate.")
    if noise is not None:
        noise, shape = as_floats(noise, "noise"), experiments[0].y.shape[1:]
        if noise.shape not in ((), shape) or not (is_traced(noise) or _positive(np.asarray(noise))):
            raise ValueError(
                f"noise must be positive: one number or one for each output, not {noise}."
            )
        noise = jnp.broadcast_to(noise, shape).reshape(-1, 1)
    if not is_traced(experiments):
        kind.check(model, experiments)
    found = kind.posterior(model, unnamed(experiments), noise)
    if not is_traced(found.status) and int(found.status) != Status.OK:
        raise FitError(Status(int(found.status)))
    return found


def _positive(x: np.ndarray) -> bool:
    return bool(np.all((x > 0) & np.isfinite(x)))
