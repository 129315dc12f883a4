"""Fitting block models."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsysid import padding, record
from jaxsysid._compiling import compiled, meanwhile
from jaxsysid._tools import is_traced, replace, under_trace
from jaxsysid.data import Data, Experiments, each_output, unnamed
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.outputs import OutputsEstimate
from jaxsysid.fitting import outliers, sizes
from jaxsysid.methods.blocks import Blocks
from jaxsysid.methods.derivatives import refused
from jaxsysid.methods.learning import IterativeLearning
from jaxsysid.methods.method import Method
from jaxsysid.methods.mode import Mode
from jaxsysid.methods.posterior import Posterior
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.methods.robust import Column
from jaxsysid.methods.saem import SAEM
from jaxsysid.models import scales
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.noise import Gaussian, is_default
from jaxsysid.models.weighting import Weighting
from jaxsysid.status import FitError, Progress, Status, first_failure

COPIES = 2  # of its entries that a fit holds at once
MOST_CHANNELS = 16
SHORTEST = padding.SHORTEST


def checked(model: Cascade | Block, method: Method | None) -> tuple[Cascade, Method]:
    model, method = Cascade(model) if isinstance(model, Block) else model, method or SAEM()
    if isinstance(method, IterativeLearning) and (method.process_noise or not method.tuned):
        raise TypeError("An optimiser and process noise are for a StateSpace or an ODE only.")
    if not is_default(model.noise) and (isinstance(method, IterativeLearning) or not method.tuned):
        raise TypeError(f"{method.name} takes the default noise model only. Use SAEM() or MAP().")
    if not (method.tuned or (len(model.tails) == 1 and all(b.LINEAR for b in model.blocks))):
        raise TypeError(f"{method.name} cannot fit {model}. Use SAEM() or MAP().")
    return model, method


def check(model: Cascade, experiments: Experiments) -> None:
    for own in each_output(experiments):
        record.check(own, sizes.fewest_samples(model))
        for e in own:
            with np.errstate(invalid="ignore"):
                rows = np.flatnonzero(model.noise.impossible(np.asarray(e.y)))
            if len(rows):
                raise FitError(Status.NOT_COUNTS, f"row {rows[0]}, from 0, has {e.y[rows[0]]:g}")


def check_form(model: Cascade, data: Data) -> None:
    if not 1 <= data.inputs <= MOST_CHANNELS or data.outputs > MOST_CHANNELS:
        raise ValueError(
            f"A block model has 1 to {MOST_CHANNELS} inputs and outputs, but u and y have the "
            f"shapes {data.u.shape} and {data.y.shape}. Time must be the first axis."
        )
    if model.inputs not in (1, data.inputs):
        raise ValueError(f"{model} has {model.inputs} inputs, but the data have {data.inputs}.")


def is_open(model: Cascade) -> bool:
    return bool(model.open_blocks)


def sized(model: Cascade, experiments: Experiments) -> Cascade:
    """For the data's inputs, and with the first size to try in place of each open one."""
    model = model.widened(experiments[0].inputs)
    if not model.open_blocks:
        return model
    samples = sum(int(np.isfinite(e.y).sum()) for e in experiments) // experiments[0].outputs
    return model.with_blocks(
        b if b.size else b.resized(b.first_size(samples)) for b in model.blocks
    )


def entries(model: Cascade, experiments: Experiments, method: Method) -> int:
    """Roughly how many numbers a fit works on."""
    jacobian = sizes.entries(model, experiments)
    each = jacobian + 8 * model.size**2 + method.entries(model.size, jacobian // model.size)
    return each * experiments[0].outputs


def cpu_width(model: Cascade, entries: int) -> int:
    """On a CPU, the members of a batch are fitted faster in turn."""
    return 1


def ignores_padding(model: Cascade, method: Method) -> bool:
    return True


def troubled(estimates: BlockEstimate) -> np.ndarray:
    return np.asarray(estimates.cut_off)


def remedy(
    model: Cascade, experiments: Experiments, method: Method, estimate: BlockEstimate
) -> None:
    """There is none: every choice was made before the fit."""


def attempt(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray, report: Progress
) -> BlockEstimate | OutputsEstimate:
    outputs = each_output(experiments)
    if len(outputs) == 1:
        return _attempt(model, experiments, method, key, report)
    pairs = zip(outputs, jax.random.split(key, len(outputs)), strict=True)
    return OutputsEstimate.of(
        [_attempt(model, unnamed(own), method, k, report) for own, k in pairs]
    )


def best_mode(model: Cascade, experiments: Experiments, report: Progress) -> tuple[Mode, bool]:
    """With any open size chosen. Also whether a filter that should have grown had no room to."""
    open_blocks = model.widened(experiments[0].inputs).open_blocks
    return sizes.grow(sized(model, experiments), open_blocks, experiments, report)


def screened(model: Cascade, experiments: Experiments, report: Progress) -> Experiments:
    """With any gross errors marked as missing, unless the noise model allows for them."""
    if not isinstance(model.noise, Gaussian):
        return experiments
    return outliers.left_out(lambda own: best_mode(model, own, report)[0], experiments)


def _attempt(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray, report: Progress
) -> BlockEstimate:
    model, mode, cut_off = model.widened(experiments[0].inputs), None, False
    if model.open_blocks:
        if under_trace():
            raise ValueError(
                f"Under jit, vmap or grad every size must be given, but {model} leaves one open. "
                "Use, for example, Wiener(FIR(64), Spline(32)), or fit_many."
            )
        with meanwhile(lambda: _likely_estimate(model, experiments, method, key)):
            experiments = screened(model, experiments, report)
            mode, cut_off = best_mode(model, experiments, report)
        pairs = zip(model.blocks, mode.model.blocks, strict=True)
        model = model.with_blocks(b if b.size == f.size else b.resized(f.size) for b, f in pairs)
    record.check_size(sizes.entries(model, experiments), model)
    if reason := method.no_gradient(model):
        model, experiments, method = refused((model, experiments, method), reason)
    report(f"Running {method.name} on {model}")
    estimate = _estimate(model, experiments, method, key, mode if method.from_mode else None)
    return replace(estimate, cut_off=np.array(True)) if cut_off else estimate


def _likely_estimate(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray
) -> Callable[[], None]:
    """The job of compiling `_estimate` for the first sizes, which most fits keep."""
    model = sized(model, experiments)
    mode = sizes.examined.shapes(model, experiments)[0] if method.from_mode else None
    return lambda: _estimate.prepare(model, experiments, method, key, mode)


@compiled()
def _estimate(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray, mode: Mode | None
) -> BlockEstimate:
    joined = record.Record(experiments, model.memory)
    if mode is None and method.from_mode:
        mode = sizes.search(model, experiments)
    result = method.run(key, model, joined, mode)
    fitted = scales.conventional(result.model)
    values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((fitted, result.draws))])
    failures = record.faults(experiments, sizes.fewest_samples(model)) | {
        Status.NOT_COUNTS: jnp.any(model.noise.impossible(joined.y)),
        Status.RESULT_NOT_FINITE: ~jnp.isfinite(values).all(),
        Status.STUCK_CHAIN: result.stuck,
    }
    weights, inputs = result.weight, fitted.block_inputs(joined.u, fitted.lead(joined.u))
    if not fitted.noise.QUADRATIC:
        weights = fitted.noise.trust(joined.y - fitted.apply(joined.u), Weighting(weights))
    return BlockEstimate(
        model=fitted,
        draws=result.draws,
        status=first_failure(failures),
        weights=record.separate(weights, experiments, model.memory),
        freedom=result.freedom,
        iterations=result.iterations,
        cut_off=jnp.any(jnp.array([block.cut_off for block in fitted.blocks])),
        linearised=result.linearised,
        extents=scales.extents(inputs, Weighting(weights).trusted),
        data=(),
        widened=method.tuned,
        method=method.name,
        sampled=method.SAMPLES,
        modelled=not isinstance(method, IterativeLearning),
    )


def posterior(model: Cascade, experiments: Experiments, noise: Column | None) -> Posterior:
    if not isinstance(model.noise, Gaussian) or experiments[0].y.ndim > 1:
        raise ValueError("A block model's posterior needs Gaussian noise, and one output.")
    model = model.widened(experiments[0].inputs)
    with jax.ensure_compile_time_eval():
        unfitted = not is_traced(blank := model.blank) and bool(blank)
    if unfitted and not (len(model.junctions) == 1 and all(b.LINEAR for b in model.blocks)):
        raise ValueError(f"{model} has no start. Fit it first, and pass the estimate.")
    if unfitted and noise is None:
        raise ValueError(f"{model} has not been fitted, so give the size of its noise, as noise=.")
    return _posterior(model, experiments, noise)


@compiled()
def _posterior(model: Cascade, experiments: Experiments, noise: Column | None) -> Posterior:
    record.check_size(sizes.entries(model, experiments), model)
    if noise is not None:
        model = replace(model, noise=model.noise.with_std(noise[0, 0]))
    problem = Problem.of(model, record.Record(experiments, model.memory))
    if problem.record.guessed is not None:  # the transient shows only in the errors of a good fit
        problem = jax.lax.fori_loop(
            0, 3, lambda _, p: p.reweighted(p.solve_tails(model), shape=False)[0], problem
        )
    task = Blocks(
        model, problem, Linearisation.flat(model, scales.pins(model, problem.lead, problem.trusted))
    )
    found = Posterior.of(task, model.noise.std.reshape(1, 1), search=False, proper=True)
    return found.unless(record.faults(experiments, sizes.fewest_samples(model)))
