"""The Wiener paper's own choices: its kernel, its grid of decays, and its start."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._tools import replace
from jaxsysid.methods.hyper import Moment, prior_q
from jaxsysid.methods.problem import Problem
from jaxsysid.models import scales
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.kernels import TC, Adaptive, Kernel
from jaxsysid.record import Record

DECAYS = np.linspace(0.4, 0.9, 20)


def decays(model: Cascade) -> Float[Array, " kernels"]:
    return jnp.array([b.prior.decay for b in model.blocks if isinstance(b.prior, Kernel)], float)


def with_kernels(model: Cascade, change: Callable[[Kernel], Kernel]) -> Cascade:
    return model.with_blocks(
        replace(b, prior=change(b.prior)) if isinstance(b.prior, Kernel) else b
        for b in model.blocks
    )


def with_decay(model: Cascade, decay: ArrayLike) -> Cascade:
    return with_kernels(model, lambda kernel: kernel.with_decay(decay))


def plain(model: Cascade) -> Cascade:
    """With the paper's kernel wherever the user did not choose one."""
    return with_kernels(model, lambda kernel: TC(0.5) if type(kernel) is Adaptive else kernel)


def best_decay(model: Cascade, moment: Moment) -> Cascade:
    """The M-step for the kernel: a search of the grid, with nothing else changed."""
    hypers = jax.vmap(lambda decay: with_decay(model, decay).hyper)(DECAYS)
    scores = jax.vmap(prior_q, (0, None, None))(hypers, model, moment)
    return model.with_hyper(hypers[jnp.nanargmax(scores)])


def start(model: Cascade, record: Record) -> tuple[Cascade, Problem]:
    """No response, the identity as the last block, and noise of unit variance."""
    model = scales.placed(plain(model), record.u, record.y, record.observed)
    problem = Problem.of(model, record)
    model = scales.settled(model, problem.lead, record.observed)
    last, unit = model.blocks[-1], model.units.spread if scales.centred(model) else jnp.ones(())
    identity = last.identity(last.size) * unit / model.units.spread
    model = model.with_coefficients(jnp.pad(identity, (model.size - last.size, 0)))
    return replace(model, noise=model.noise.with_std(unit)), problem
