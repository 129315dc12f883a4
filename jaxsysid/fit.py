"""`fit`: a model and data in, an estimate out."""

import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxsysid import outliers, record, sizes
from jaxsysid._tools import is_traced, precise, replace
from jaxsysid.data import Data, Experiments, as_experiments, unnamed
from jaxsysid.estimate import Estimate
from jaxsysid.methods.method import Method
from jaxsysid.methods.mode import Mode
from jaxsysid.methods.saem import SAEM
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import Status, first_failure


def fit(
    model: Cascade | Block,
    data: Data | Sequence[Data],
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
    progress: sizes.Progress | None = None,
) -> Estimate:
    """Fit `model` to one experiment, or to several on the same system.

    `method` defaults to `SAEM()`. Methods that sample need a `key`. `progress`, such as `print`,
    is told of each stage as it starts.

    With every size given, this runs whole under `jit` and `vmap`. There, bad values or a failed
    fit set the estimate's status; outside a trace they raise `FitError`.
    """
    model, method, key = checked_arguments(model, method, key)
    experiments = as_experiments(data)
    if not is_traced(experiments):
        record.check(experiments, sizes.fewest_samples(model))
    estimate = replace(fit_or_flag(model, experiments, method, key, progress), data=experiments)
    estimate.raise_if_failed()
    if not is_traced(estimate) and estimate.cut_off:
        warnings.warn(f"The response may be longer than {estimate.model} can hold.", stacklevel=2)
    return estimate


def checked_arguments(
    model: Cascade | Block, method: Method | None, key: PRNGKeyArray | None
) -> tuple[Cascade, Method, PRNGKeyArray]:
    method = SAEM() if method is None else method
    if not isinstance(model, Cascade | Block):
        raise TypeError(f"model must be an instance such as Wiener(), not {type(model).__name__}.")
    if not isinstance(method, Method):
        raise TypeError(
            f"method must be an instance such as SAEM() or MAP(), not {type(method).__name__}. "
            "The input and the output go together, as Data(u, y)."
        )
    if method.SAMPLES and not isinstance(key, jax.Array):
        raise TypeError(f"{method.name} draws random samples: pass key=jax.random.key(0).")
    key = key if method.SAMPLES and key is not None else jax.random.key(0)
    return Cascade(model) if isinstance(model, Block) else model, method, key


def fit_or_flag(
    model: Cascade,
    experiments: Experiments,
    method: Method,
    key: PRNGKeyArray,
    progress: sizes.Progress | None = None,
) -> Estimate:
    """`fit`, with every failure left in the status, and the data left out of the estimate."""
    report = progress or (lambda stage: None)
    experiments = unnamed(experiments)
    if open_blocks := model.open_blocks:
        if is_traced((model, experiments, method, key, jnp.zeros(()))):
            raise ValueError(
                f"Under jit or vmap every size must be given, but {model} leaves one open. "
                "Use, for example, Wiener(FIR(64), Spline(32)), or fit_many."
            )
        model = sizes.with_first_sizes(model, experiments)
    if (entries := sizes.entries(model, experiments)) > sizes.MOST_ENTRIES:
        raise ValueError(
            f"Samples times coefficients is {entries:,} for {model}, and the limit is "
            f"{sizes.MOST_ENTRIES:,}. Decimate or shorten the record, or use fewer taps."
        )
    mode, cut_off = None, False
    if open_blocks:
        experiments = outliers.left_out(model, open_blocks, experiments, report)
        mode, cut_off = sizes.grow(model, open_blocks, experiments, report)
        pairs = zip(model.blocks, mode.model.blocks, strict=True)
        model = model.with_blocks(b if b.size == f.size else b.resized(f.size) for b, f in pairs)
    elif method.tuned:
        report(f"Searching for the best {model}")
        mode = sizes.search(model, experiments)
    report(f"Running {method.name}")
    estimate = _estimate(model, experiments, method, key, mode if method.tuned else None)
    return replace(estimate, cut_off=jnp.asarray(cut_off))


@jax.jit
@precise
def _estimate(
    model: Cascade, experiments: Experiments, method: Method, key: PRNGKeyArray, mode: Mode | None
) -> Estimate:
    joined = record.Record(experiments, model.memory)
    result = method.run(key, model, joined, mode)
    fitted = result.model.conventional()
    values = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((fitted, result.draws))])
    failures = record.faults(experiments, sizes.fewest_samples(model)) | {
        Status.RESULT_NOT_FINITE: ~jnp.isfinite(values).all(),
        Status.STUCK_CHAIN: result.stuck,
    }
    return Estimate(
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
    )
