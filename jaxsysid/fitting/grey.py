"""Fitting grey-box models."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxsysid import record
from jaxsysid._compiling import compiled
from jaxsysid._linalg import UNSPREAD
from jaxsysid._tools import Scalar, epsilon, is_traced, replace, rms
from jaxsysid.data import Data, Experiments, require_finite
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.fitting.mending import mended
from jaxsysid.methods import robust, sandwich
from jaxsysid.methods.derivatives import SAMPLER, refused
from jaxsysid.methods.learning import IterativeLearning
from jaxsysid.methods.marquardt import Descent
from jaxsysid.methods.method import Method
from jaxsysid.methods.posterior import Posterior, Sampling
from jaxsysid.methods.records import Records
from jaxsysid.methods.saem import SAEM
from jaxsysid.models import parameters
from jaxsysid.models.grey import GreyBox
from jaxsysid.models.ode import ODE
from jaxsysid.models.structured import Varying
from jaxsysid.status import Progress, Status, first_failure

COPIES = 10  # of its entries that a fit holds at once
CPU_ENTRIES = 160_000  # of the members that a core fits side by side
SHORTEST = 128  # samples, that a fit is padded to
NEGLIGIBLE = 1e-5  # errors of the step, relative to the output's spread
GROSS = 0.01


def checked(model: GreyBox, method: Method | None) -> tuple[GreyBox, Method]:
    if isinstance(method, SAEM) and method.tuned:
        if missing := _without_priors(model):
            raise ValueError(
                f"To sample a {type(model).__name__}, give {', '.join(missing)} a prior, such as "
                "Normal(mean, std) or LogNormal(median, std). IterativeLearning() needs none."
            )
        method = Sampling(method)
    if not isinstance(method, IterativeLearning | None):
        raise TypeError(
            f"{type(model).__name__} is fitted by IterativeLearning or SAEM, not by {method.name}."
        )
    method = method or IterativeLearning()
    if not method.tuned and any(p.has_prior for p in parameters.listed(model.params)):
        raise ValueError("A learning law takes no priors. Leave out the optimiser, or the priors.")
    if not (size(model) or method.process_noise):
        raise ValueError("The model has no free parameter to fit.")
    return model, method


def _without_priors(model: GreyBox) -> list[str]:
    named = parameters.named(model.params)
    return [name for name, parameter in named if parameter.size and not parameter.has_prior]


def size(model: GreyBox) -> int:
    return sum(parameters.sizes(model.params))


def check(model: GreyBox, experiments: Experiments) -> None:
    record.check(experiments, size(model) + 4, steady=True)
    require_finite(x0=(None if callable(model.x0) else model.x0, [e.x0 for e in experiments]))


def check_form(model: GreyBox, data: Data) -> None:
    """The data's dt is the one that counts, so one that was left at 1 is most likely a slip."""
    dt = model.dt if isinstance(model, ODE) else None
    if dt is not None and not is_traced((dt, data.dt)) and data.dt == 1 != dt:
        raise ValueError(f"The model has dt = {dt:g}, but the data have 1. Give Data its dt.")


def is_open(model: GreyBox) -> bool:
    return False


def sized(model: GreyBox, experiments: Experiments) -> GreyBox:
    return model


def ignores_padding(model: GreyBox, method: IterativeLearning) -> bool:
    """Whether missing samples after a record's end leave the fit as it was."""
    drifts = any(isinstance(p, Varying) for p in parameters.listed(model.params))
    return method.tuned and not drifts and getattr(model, "hold", None) != "band-limited"


def entries(model: GreyBox, experiments: Experiments, method: IterativeLearning) -> int:
    rows = size(model) + 1 + method.chains + (0 if method.tuned else method.iterations)
    return rows * len(experiments) * max(e.y.size for e in experiments)


def cpu_width(model: GreyBox, entries: int) -> int:
    """A simulation is a long loop of tiny steps, so even a CPU gains by vectorising members."""
    if getattr(model, "solver", None) is None:
        return CPU_ENTRIES // entries
    # An implicit solver's calls to LAPACK must stay as small as ours.
    states = sum(x.size for x in jax.tree.leaves(jax.eval_shape(GreyBox.initial, model)))
    columns = states + sum(map(np.size, jax.tree.leaves(model.values))) + 8
    return min(CPU_ENTRIES // entries, UNSPREAD // (states**2 * columns))


def attempt(
    model: GreyBox,
    experiments: Experiments,
    method: IterativeLearning,
    key: PRNGKeyArray,
    report: Progress,
) -> GreyEstimate:
    record.check_size(entries(model, experiments, method), model)
    report(f"Running {method.name} on {model}")
    if method.SAMPLES:
        model, experiments, method = refused((model, experiments, method), SAMPLER)
    return _estimate(model, experiments, method, key)


def troubled(estimates: GreyEstimate) -> np.ndarray:
    """Which members of a stack may have a remedy, or a warning."""
    return np.asarray((estimates.status != Status.OK) | (estimates.step_error > 0))


def remedy(
    model: GreyBox, experiments: Experiments, method: IterativeLearning, result: Any
) -> tuple[GreyBox, IterativeLearning] | None:
    """What to try next, if an estimate or a posterior went wrong in a way that we may mend."""
    status, error = int(result.status), float(result.step_error)
    if status == Status.GRADIENT_NOT_FINITE and method.tuned and not method.differences:
        return model, replace(method, differences=True)
    if not (isinstance(model, ODE) and model.open and model.substeps < model.MOST_SUBSTEPS):
        return None
    if status == Status.DIVERGED:
        finest = model.finer(model.MOST_SUBSTEPS // model.substeps)
        coarse = bool(_lifetime(finest, experiments[0]) > 2 * _lifetime(model, experiments[0]))  # type: ignore[arg-type]
    else:
        coarse = error > 0
    # The error falls as the fourth power of the step.
    factor = 2 if 0 < error < GROSS / 10 else 4
    factor = min(factor, model.MOST_SUBSTEPS // model.substeps)
    return (model.finer(factor), method) if coarse else None  # type: ignore[return-value]


@compiled()
def _estimate(
    model: GreyBox, experiments: Experiments, method: IterativeLearning, key: PRNGKeyArray
) -> GreyEstimate:
    task = method.task(model, experiments)
    record.check_size(len(task.sized) * task.runs.y.size, model)
    fit, change, spread, history, stuck = method.estimate(key, task)
    step_error = _step_error(task, fit, spread.inflation)
    failures = record.faults(experiments, size(model) + 4, steady=True) | {
        Status.DIVERGED: ~jnp.isfinite(task.errors(fit.predicted, task.observed)).all(),
        Status.STEP_TOO_COARSE: step_error > GROSS,
        Status.GRADIENT_NOT_FINITE: fit.blocked | ~jnp.isfinite(spread.axes).all(),
        Status.LOST_IN_ROUNDING: task.model.finer(1) is None and _creeps(task, fit),
        Status.NOT_CONVERGED: fit.unfinished,
        Status.STUCK_CHAIN: stuck,
    }
    status, slots = first_failure(failures), task.slots
    return GreyEstimate(
        model=task.moved(change),
        status=status,
        weights=tuple(task.separate(sandwich.weights(task, fit))),
        freedom=spread.freedom,
        iterations=fit.steps,
        data=(),
        method=method.name,
        unknowns=task.estimates(change),
        scales=task.units[slots],
        axes=jnp.moveaxis(spread.axes[:, slots], 1, 0),
        seen=spread.determined[slots],
        inflation=spread.inflation,
        step_error=jnp.where((status == Status.OK) | (status > Status.DIVERGED), step_error, 0),
        history=history,
        own=task.own,
        differences=method.differences,
        chains=method.chains,
    )


def posterior(model: GreyBox, experiments: Experiments, noise: robust.Column | None) -> Posterior:
    def attempt(model: GreyBox, method: IterativeLearning) -> _Found:
        return _posterior(model, experiments, method, noise)

    return mended(attempt, remedy, model, experiments, IterativeLearning()).posterior


class _Found(NamedTuple):
    posterior: Posterior
    status: Array
    step_error: Scalar


@compiled()
def _posterior(
    model: GreyBox, experiments: Experiments, method: IterativeLearning, noise: robust.Column | None
) -> _Found:
    task = method.task(model, experiments)
    record.check_size(len(task.sized) * task.runs.y.size, model)
    found = Posterior.of(task, noise, search=True, proper=not _without_priors(model))
    error = jnp.where(found.ok, _step_error(task, found.fit, jnp.ones(())), 0)
    failures = record.faults(experiments, size(model) + 4, steady=True)
    found = found.unless(failures | {Status.STEP_TOO_COARSE: error > 0})
    return _Found(found, found.status, error)


def _step_error(task: Records, fit: Descent, inflation: Scalar) -> Scalar:
    """How far half the step moves the output, over its spread. It is 0 if that biases nothing."""
    if (finer := task.model.finer(2)) is None:
        return jnp.zeros(())
    known, predicted = task.observed, jnp.where(task.observed, fit.predicted, 0)
    change = jnp.where(known, replace(task, model=finer).predict(fit.change) - predicted, 0)
    size, spread = rms(change, known), rms(predicted - robust.mean(predicted, known), known)
    rounding = size < 100 * epsilon() * rms(predicted, known)
    relative = jnp.nan_to_num(jnp.where(rounding, 0, size / robust.positive(spread)).max(), nan=1.0)
    # The most that the change could shift the estimate by, squared, in standard errors.
    shift = jnp.sum(fit.criterion.standardise(change) ** 2) / jnp.maximum(inflation, 1)
    return jnp.where((relative > NEGLIGIBLE) & ~(shift < 2), relative, 0)


def _creeps(task: Records, fit: Descent) -> Array:
    """Whether an output moves far, but by steps of a few roundings. Runge-Kutta allows for it."""
    known, predicted = task.observed, jnp.where(task.observed, fit.predicted, 0)
    level = robust.positive(jnp.abs(robust.mean(predicted, known)))
    pace = jnp.abs(jnp.diff(predicted)) * (known[:, 1:] & known[:, :-1]) / level
    slow = robust.total(pace**2) < 20 * epsilon() * robust.total(pace)
    return jnp.any(slow & (fit.swing(known) > 1))


@compiled()
def _lifetime(model: GreyBox, e: Data) -> Array:
    """For how many samples the start stays finite, or infinity if it does for long."""
    outputs = model.placed(len(e.y), e.dt)(e.u[:2000], e.x0, e.past)
    finite = jnp.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
    return jnp.where(finite.all(), jnp.inf, jnp.argmin(finite))
