"""Parameters that drift, followed sample by sample: the inner loop of the paper's eq. 37."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxsysid._compiling import compiled
from jaxsysid._tools import choose, is_traced, take
from jaxsysid.data import Data, as_rows, require_finite, unnamed
from jaxsysid.methods import law
from jaxsysid.methods.criterion import Context, Criterion
from jaxsysid.methods.records import Records
from jaxsysid.models import parameters
from jaxsysid.models.block import checked_size
from jaxsysid.models.grey import GreyBox, State
from jaxsysid.status import FitError, Status

Courses: TypeAlias = PyTree[Float[Array, "time ..."]]


def track(
    criterion: Criterion,
    rule: law.Law,
    test: bool,
    model: GreyBox,
    data: Data,
    forgetting: ArrayLike,
    window: int,
) -> Courses:
    if not (isinstance(model, GreyBox) and isinstance(data, Data)):
        raise TypeError("track takes a StateSpace or an ODE, and one Data.")
    if not is_traced(forgetting) and not 0 < forgetting <= 1:  # type: ignore[operator]
        raise ValueError(f"forgetting must lie in (0, 1], not {forgetting}.")
    require_finite(u=data.u, past=data.past, x0=data.x0)
    window = checked_size(window, "window", 2, 10_000)
    courses, sound = _track(criterion, rule, model, unnamed((data,))[0], forgetting, window, test)
    if not is_traced(sound) and not sound:
        raise FitError(Status.DIVERGED)
    return courses


@compiled(static_argnames=("window", "test"))
def _track(
    criterion: Criterion,
    rule: law.Law,
    model: GreyBox,
    data: Data,
    forgetting: ArrayLike,
    window: int,
    test: bool,
) -> tuple[Courses, Array]:
    task = Records(model, (data,))
    model, drive, y = task.model, take(task.runs.drive, 0), as_rows(data.y)

    def sample(state: tuple[law.Walk, State], now: Array) -> tuple[tuple[law.Walk, State], Courses]:
        walk, x = state  # the state is the one at the start of the window
        rows = jnp.maximum(now + 1 - window, 0) + jnp.arange(window)
        recent, age = take(drive, jnp.minimum(rows, now)), now - rows
        weight = jnp.where((age >= 0) & ~jnp.isnan(y[:, rows]), forgetting ** jnp.abs(age), 0)

        def errors(change: Array) -> Array:
            return jnp.where(weight > 0, y[:, rows] - model.moved(change).run(recent, x)[1].T, 0)

        # Each window is a new problem, so it does not inherit all the caution of the last.
        walk = walk._replace(share=jnp.minimum(1.5 * walk.share, 1))
        walk = law.step(
            rule, errors, lambda e: criterion.adapted(e, weight, Context()), weight, walk, test
        )[0]
        present = model.moved(walk.change)
        x = choose(now + 1 >= window, present.stepper()(x, take(recent, 0))[0], x)
        return (walk, x), present.values

    start = law.begin(rule, sum(parameters.sizes(model.params))), model.initial(data.x0)
    (_, x), courses = jax.lax.scan(sample, start, jnp.arange(len(data.y)))
    return courses, jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(x)]).all()
