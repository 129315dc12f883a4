"""`fit`: a model and data in, an estimate out."""

import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, overload

import jax
from jaxtyping import PRNGKeyArray

from jaxsysid._compiling import hurried
from jaxsysid._linalg import one_blas_thread
from jaxsysid._tools import is_traced, under_trace
from jaxsysid.data import Data, Experiments, as_experiments, unnamed
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.estimates.outputs import Outputs
from jaxsysid.fitting import blocks, grey
from jaxsysid.fitting.mending import mended
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.method import Method
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.grey import GreyBox
from jaxsysid.padding import padded
from jaxsysid.record import MOST_ENTRIES
from jaxsysid.status import Progress

Model = Cascade | Block | GreyBox

SMALL = 1024  # samples of all inputs


@overload
def fit(
    model: GreyBox, data: Data | Sequence[Data], method: Method | None = None, **options: Any
) -> GreyEstimate: ...
@overload
def fit(
    model: Cascade | Block,
    data: Data | Sequence[Data],
    method: Method | None = None,
    **options: Any,
) -> BlockEstimate: ...
def fit(  # type: ignore[misc]
    model: Model,
    data: Data | Sequence[Data],
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
    progress: Progress | None = None,
) -> Estimate:
    """Fit `model` to one experiment, or to several on the same system.

    `method` defaults to `SAEM()` for a block model, and to `IterativeLearning()` for a grey-box
    one. Methods that sample need a `key`. `progress`, such as `print`, is told of each stage.

    With every size given, this runs whole under `jit` and `vmap`. There, bad values or a failed
    fit set the estimate's status; outside a trace they raise `FitError`.
    """
    model, method, key = checked_arguments(model, method, key)
    experiments = checked_data(model, data)
    if not is_traced(experiments):
        family(model).check(model, experiments)
    with hurried(is_small(experiments) and family(model).is_open(model)), one_blas_thread():
        estimate = fit_or_flag(model, experiments, method, key, progress).with_data(experiments)
    estimate.raise_if_failed()
    if not is_traced(estimate) and (doubt := estimate.warning):
        warnings.warn(doubt[0].upper() + doubt[1:], stacklevel=2)
    return estimate


def family(model: Model) -> ModuleType:
    return grey if isinstance(model, GreyBox) else blocks


def is_small(experiments: Experiments) -> bool:
    """Whether compiling a block model's fit takes far longer than running it."""
    return sum(e.u.size for e in experiments) <= SMALL


def _worth_padding(model: Model, experiments: Experiments, method: Method) -> bool:
    """A vast job takes far longer than its compilation, and must not be padded past the limit."""
    kind = family(model)
    return kind.entries(kind.sized(model, experiments), experiments, method) < MOST_ENTRIES / 2


def checked_arguments(
    model: Model, method: Method | None, key: PRNGKeyArray | None
) -> tuple[Model, Method, PRNGKeyArray]:
    if not isinstance(model, Model):
        hint = " Take one output's, as estimate.outputs[0].model." * isinstance(model, Outputs)
        name = type(model).__name__
        raise TypeError(f"model must be an instance such as Wiener(), not {name}.{hint}")
    if not isinstance(method, Method | None):
        hint = "The input and the output go together, as Data(u, y)."
        hint = "Pass IterativeLearning(criterion)." if isinstance(method, Criterion) else hint
        name = type(method).__name__
        raise TypeError(f"method must be an instance such as MAP(), not {name}. {hint}")
    model, chosen = family(model).checked(model, method)
    if chosen.SAMPLES and not isinstance(key, jax.Array):
        raise TypeError(f"{chosen.name} draws random samples: pass key=jax.random.key(0).")
    return model, chosen, key if chosen.SAMPLES and key is not None else jax.random.key(0)


def checked_data(model: Model, data: Data | Sequence[Data]) -> Experiments:
    experiments = as_experiments(data)
    family(model).check_form(model, experiments[0])
    return experiments


def fit_or_flag(
    model: Model,
    experiments: Experiments,
    method: Method,
    key: PRNGKeyArray,
    progress: Progress | None = None,
) -> Estimate:
    """`fit`, with every failure left in the status, and the data left out of the estimate."""
    kind, experiments = family(model), unnamed(experiments)
    if (
        not under_trace()
        and kind.ignores_padding(model, method)
        and _worth_padding(model, experiments, method)
    ):
        experiments = padded(experiments, kind.SHORTEST)

    def attempt(model: Model, method: Method) -> Estimate:
        return kind.attempt(model, experiments, method, key, progress or (lambda stage: None))

    return mended(attempt, kind.remedy, model, experiments, method)
