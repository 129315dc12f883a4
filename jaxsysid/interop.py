"""Bridges to other libraries, none of which is needed until its bridge is called."""

from typing import Any

from jaxsysid._tools import import_late
from jaxsysid.methods.posterior import Posterior

__all__ = ["numpyro_sample"]


def numpyro_sample(name: str, posterior: Posterior, observe: bool = True) -> Any:
    """Inside a numpyro model, draw the unknowns at the site `name`, and return the model they give.

    The site holds a position, which `posterior.model` turns into a model again. With `observe`
    off only the prior counts, so that you can write a likelihood of your own.
    """
    numpyro = import_late("numpyro")
    support = numpyro.distributions.Normal().expand([posterior.size]).to_event(1).mask(False)
    z = numpyro.sample(name, support)
    numpyro.factor(
        f"{name}_density", (posterior.log_density if observe else posterior.log_prior)(z)
    )
    return posterior.model(z)
