"""The state at the start of a new record, from its first samples, with the parameters held."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsysid._linalg import cholesky, gram, invert_lower
from jaxsysid.data import Data, as_rows
from jaxsysid.methods import horizon, robust
from jaxsysid.methods.criterion import Huber
from jaxsysid.methods.marquardt import standardised
from jaxsysid.methods.robust import Channels
from jaxsysid.methods.task import Pull, Rows, Task, Vector
from jaxsysid.models.grey import Drive, GreyBox, State


class Opening(Task):
    """What these samples do not show of the state stays near `x0`, in the range `visited`."""

    model: GreyBox
    drive: Drive
    x0: State
    scales: Float[Array, " states"]

    def __init__(
        self, model: GreyBox, data: Data, visited: State, x0: State, differences: bool
    ) -> None:
        self.measure([as_rows(data.y)], differences)
        self.model, self.drive, self.x0 = model, model.drive(data.u, data.past), model.initial(x0)
        reach = ravel_pytree(jax.tree.map(lambda x: jnp.abs(x).max(axis=0), visited))[0]
        self.scales, self.sized = robust.positive(reach), (reach > 0).astype(float)
        self.pull, self.limited = Pull(0 * reach, self.sized), reach < 0

    def state(self, change: Vector) -> State:
        flat, unravel = ravel_pytree(self.x0)
        return unravel(flat + self.scales * change)

    def predict(self, change: Vector) -> Channels:
        return self.model.run(self.drive, self.state(change))[1].T


def estimated(
    task: Opening,
) -> tuple[State, Callable[[Rows], Array], Float[Array, "states states"]]:
    """The state, its response to changes of the prediction, and the axes of its own uncertainty."""
    fit, weight = horizon.search(task, Huber(), 1e-3, 100), task.observed.astype(float)
    predicted, rows = task.linearise(fit.change)

    def flat(rows: Rows) -> Float[Array, "size samples"]:
        return standardised(task, fit.criterion, predicted, rows, weight)[1].reshape(len(rows), -1)

    axes = invert_lower(cholesky(gram(flat(rows)) + jnp.diag(task.sized + 1e-6)))
    return (
        task.state(fit.change),
        lambda changes: -flat(changes) @ flat(rows).T @ axes.T @ axes,
        axes,
    )
