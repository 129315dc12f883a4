"""To and from the libraries that work with draws: arviz and numpyro."""

import inspect
from typing import Any

import jax
import numpy as np

from jaxsysid._tools import import_extra
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.methods.posterior import Posterior
from jaxsysid.models import parameters


def to_arviz(estimate: Estimate) -> Any:
    """The draws, as the `posterior` group of what the installed arviz works on.

    A grey-box model's go under its parameters' names. Block i's coefficients are `block_i`, and
    the taps of a filter are also `impulse_response_i`.
    """
    estimate.raise_if_failed()
    if isinstance(estimate, GreyEstimate):
        pairs = zip(
            parameters.named(estimate.model.params), jax.tree.leaves(estimate.draws), strict=True
        )
        draws = {name: own for (name, parameter), own in pairs if parameter.size}
    else:
        draws = {}
        for prefix, own in estimate.prefixed():
            for i, (block, at) in enumerate(zip(own.model.blocks, own.model.parts, strict=True)):
                draws[f"{prefix}block_{i}"] = own.draws[..., at]
                if block.DYNAMIC:
                    draws[f"{prefix}impulse_response_{i}"] = own.drawn_taps(i)
    posterior = {name: np.asarray(own) for name, own in draws.items()}
    from_dict = import_extra("arviz").from_dict
    # Each version accepts the other's call, and builds the wrong thing from it.
    if "posterior" in inspect.signature(from_dict).parameters:
        return from_dict(posterior=posterior)
    return from_dict({"posterior": posterior})


def numpyro_sample(name: str, posterior: Posterior, observe: bool = True) -> Any:
    """Inside a numpyro model, draw the unknowns at the site `name`, and return the model they give.

    The site holds a position, which `posterior.model` turns into a model again. With `observe`
    off only the prior counts, so that you can write a likelihood of your own.
    """
    numpyro = import_extra("numpyro")
    support = numpyro.distributions.Normal().expand([posterior.size]).to_event(1).mask(False)
    z = numpyro.sample(name, support)
    numpyro.factor(
        f"{name}_density", (posterior.log_density if observe else posterior.log_prior)(z)
    )
    return posterior.model(z)
