"""Fitting block models."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsysid import record
from jaxsysid._tools import is_traced, precise, replace
from jaxsysid.data import Data, Experiments
from jaxsysid.estimates.blocks import BlockEstimate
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
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import Progress, Status, first_failure

COPIES = 2  # of its entries that a fit holds at once
CPU_ENTRIES = 0  # on a CPU, members of a batch are fitted faster in turn


def checked(model: Cascade | Block, method: Method | None) -> tuple[Cascade, Method]:
    if isinstance(method, IterativeLearning) and (method.process_noise or not method.tuned):
        raise TypeError("An optimiser and process noise are for a StateSpace or an ODE only.")
    return Cascade(model) if isinstance(model, Block) else model, method or SAEM()


def check(model: Cascade, experiments: Experiments) -> None:
    record.check(experiments, sizes.fewest_samples(model))


def check_form(model: Cascade, data: Data) -> None:
    if data.u.ndim > 1 or data.y.ndim > 1:
        raise ValueError(
            "A block model has one input and one output, but u and y have the shapes "
            f"{data.u.shape} and {data.y.shape}. A StateSpace or an ODE takes any number."
        )


def is_open(model: Cascade) -> bool:
    return bool(model.open_blocks)


def sized(model: Cascade, experiments: Experiments) -> Cascade:
    """With the first size to try in place of each open one."""
    samples = sum(int(np.isfinite(e.y).sum()) for e in experiments)
    return model.with_blocks(
        b if b.size else b.resized(b.first_size(samples)) for b in model.blocks
    )


def entries(model: Cascade, experiments: Experiments, method: Method) -> int:
    """Roughly how many numbers a fit works on."""
    jacobian = sizes.entries(model, experiments)
    return jacobian + 8 * model.size**2 + method.entries(model.size, jacobian // model.size)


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
) -> BlockEstimate:
    if open_blocks := model.open_blocks:
        if is_traced((model, experiments, method, key, jnp.zeros(()))):
            raise ValueError(
                f"Under jit, vmap or grad every size must be given, but {model} leaves one open. "
                "Use, for example, Wiener(FIR(64), Spline(32)), or fit_many."
            )
        model = sized(model, experiments)
    record.check_size(sizes.entries(model, experiments), model)
    if reason := method.no_gradient(model):
        model, experiments, method = refused((model, experiments, method), reason)
    mode, cut_off = None, False
    if open_blocks:
        experiments = outliers.left_out(model, open_blocks, experiments, report)
        mode, cut_off = sizes.grow(model, open_blocks, experiments, report)
        pairs = zip(model.blocks, mode.model.blocks, strict=True)
        model = model.with_blocks(b if b.size == f.size else b.resized(f.size) for b, f in pairs)
    elif method.from_mode:
        report(f"Searching for the best {model}")
        mode = sizes.search(model, experiments)
    report(f"Running {method.name}")
    estimate = _estimate(model, experiments, method, key, mode if method.from_mode else None)
    return replace(estimate, cut_off=jnp.asarray(cut_off))


@jax.jit
@precise
def _estimate(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray, mode: Mode | None
) -> BlockEstimate:
    joined = record.Record(experiments, model.memory)
    result = method.run(key, model, joined, mode)
    fitted = result.model.conventional()
    values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((fitted, result.draws))])
    failures = record.faults(experiments, sizes.fewest_samples(model)) | {
        Status.RESULT_NOT_FINITE: ~jnp.isfinite(values).all(),
        Status.STUCK_CHAIN: result.stuck,
    }
    return BlockEstimate(
        model=fitted,
        draws=result.draws,
        status=first_failure(failures),
        weights=record.separate(result.weight, experiments, model.memory),
        freedom=result.freedom,
        iterations=result.iterations,
        cut_off=jnp.array(False),
        data=(),
        method=method.name,
        sampled=method.SAMPLES,
        gaussian=not isinstance(method, IterativeLearning),
    )


def posterior(model: Cascade, experiments: Experiments, noise: Column | None) -> Posterior:
    with jax.ensure_compile_time_eval():
        unfitted = not is_traced(blank := model.blank) and bool(blank)
    if unfitted and len(model.blocks) > 1:
        raise ValueError(f"{model} has no start. Fit it first, and pass the estimate.")
    if unfitted and noise is None:
        raise ValueError(f"{model} has not been fitted, so give the size of its noise, as noise=.")
    return _posterior(model, experiments, noise)


@jax.jit
@precise
def _posterior(model: Cascade, experiments: Experiments, noise: Column | None) -> Posterior:
    record.check_size(sizes.entries(model, experiments), model)
    if noise is not None:
        model = replace(model, noise=replace(model.noise, std=noise[0, 0]))
    problem = Problem.of(model, record.Record(experiments, model.memory))
    if problem.record.guessed is not None:  # the transient shows only in the errors of a good fit
        problem = jax.lax.fori_loop(
            0, 3, lambda _, p: p.reweighted(p.solve_last(model))[0], problem
        )
    task = Blocks(
        model, problem, Linearisation.flat(model, model.pins(problem.lead, problem.trusted))
    )
    found = Posterior.of(task, model.noise.std.reshape(1, 1), search=False, proper=True)
    return found.unless(record.faults(experiments, sizes.fewest_samples(model)))
