"""Learning the priors' hyperparameters by differentiation, so that a new prior needs no algebra."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jaxsysid._linalg import solve_positive
from jaxsysid._tools import Scalar, replace
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.priors import Prior

Hyper = Float[Array, " k"]
Matrix = Float[Array, "size size"]


class Moment(NamedTuple):
    """The coefficients' second moment, S of eq. 11, as `colourer @ whitened @ colourer.T`.

    S itself spans too many decades for float32.
    """

    colourer: Matrix
    whitened: Matrix


def prior_q(hyper: Hyper, model: Cascade, moment: Moment) -> Scalar:
    """The expected log prior, `−(tr(K⁻¹S) + log det K) / 2`, up to a constant."""
    trial, total = model.with_hyper(hyper), -model.restraint @ hyper**2 / 2
    for block, at in zip(trial.blocks, model.parts, strict=True):
        columns = moment.colourer[at, at].T
        left, right = map(block.prior.whiten, (columns, moment.whitened[at, at] @ columns))
        total += jnp.sum(jnp.log(jnp.diag(left))) - jnp.vdot(left, right) / 2
    return total


def curvature(
    model: Cascade, colourer: Matrix, points: Float[Array, "points size"], known: Matrix
) -> Float[Array, "k k"]:
    """The average information of the hyperparameters (as in REML), over some coefficient vectors.

    Unlike the Hessian it is never indefinite. `known` is the share of the whitened coefficients
    that is observed: the identity for Q, and less for the evidence.
    """

    def moves(point: Array) -> Array:
        pairs = zip(model.blocks, model.parts, strict=True)
        return block_diag(*(_moves(b.prior, colourer[at, at], point[at]) for b, at in pairs))

    rows = jax.vmap(moves)(points)
    return jnp.einsum("pai,pbi->ab", rows @ known, rows) / (2 * len(points)) + np.diag(
        model.restraint
    )


def _moves(prior: Prior, colourer: Array, point: Array) -> Float[Array, "k n"]:
    """For each hyperparameter, the whitened change of the precision, applied to `point`."""

    def precision_times_point(hyper: Hyper) -> Array:
        white, transpose = jax.vjp(replace(prior, hyper=hyper).whiten, point)
        return transpose(white)[0]

    return jax.jacfwd(precision_times_point)(prior.hyper).T @ colourer


def newton_step(gradient: Hyper, curvature: Float[Array, "k k"]) -> Hyper:
    """A damped step, shortened so that no hyperparameter moves by more than one."""
    step = solve_positive(curvature + jnp.eye(len(gradient)), gradient)
    return step / jnp.maximum(1, jnp.abs(step).max())
