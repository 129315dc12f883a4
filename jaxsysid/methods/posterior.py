"""The posterior under Gaussian noise, with the hyperparameters held."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxsysid._compiling import compiled
from jaxsysid._tools import Scalar, bound, by_precision, is_traced, precise, replace
from jaxsysid.methods import slice
from jaxsysid.methods.criterion import Context, Squared
from jaxsysid.methods.curvature import Matrix, inverse_root
from jaxsysid.methods.learning import IterativeLearning, Outcome
from jaxsysid.methods.marquardt import Descent, standardised
from jaxsysid.methods.robust import Channels, Column, positive, total
from jaxsysid.methods.saem import MOST_THINNING, SAEM
from jaxsysid.methods.sandwich import Spread
from jaxsysid.methods.task import Task, Vector, linearised
from jaxsysid.models.block import checked_size
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import FitError, Status, first_failure

Quantity = Callable[[Any], PyTree[Array]]  # of a model

BURN_IN = 24  # steps, from the mode


class _Known(Squared):
    """Squared errors, under noise of a known size."""

    def __init__(self, std: Column) -> None:
        self.mixing = jnp.eye(len(std)) / std

    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        return self


class Posterior(eqx.Module):
    """Of a model's unknowns. All but `sample` is differentiable, by the model and by the data.

    A position `z` is a vector of `size` numbers, in which the Laplace approximation is standard
    normal. So zero is the mode, and a sampler needs no mass matrix.
    """

    task: Task
    fit: Descent
    axes: Matrix  # from a position to a change of the task
    determined: Bool[Array, " size"]
    status: Int[Array, ""]
    proper: bool = eqx.field(static=True)  # whether every unknown has a prior

    @classmethod
    def of(cls, task: Task, noise: Column | None, search: bool, proper: bool) -> Self:
        """With no `noise`, each output's is integrated out, under a flat prior on its logarithm."""
        criterion = Squared() if noise is None else _Known(noise)
        fit = IterativeLearning(criterion, tolerance=by_precision(1e-4, 1e-14)).solve(task, search)
        weight = task.observed.astype(float)
        errors, rows = standardised(task, fit.criterion, *task.linearise(fit.change), weight)
        axes, _, determined = inverse_root(rows.reshape(len(rows), -1), task)
        failures = {
            Status.DIVERGED: ~jnp.isfinite(errors).all(),
            Status.GRADIENT_NOT_FINITE: fit.blocked | ~jnp.isfinite(axes).all(),
            Status.NOT_CONVERGED: fit.unfinished,
            Status.NOISE_UNSEEN: noise is None and jnp.any(total(errors**2) < 0.99 * total(weight)),
        }
        return cls(task, fit, axes, determined, first_failure(failures), proper)

    def unless(self, failures: dict[Status, Array]) -> Self:
        """With the first of these failures in place of its own status."""
        status = first_failure(failures)
        return replace(self, status=jnp.where(status == Status.OK, self.status, status))

    @property
    def ok(self) -> Bool[Array, ""]:
        return self.status == Status.OK

    @property
    def size(self) -> int:
        return self.axes.shape[-1]

    @precise
    def model(self, z: Vector | None = None) -> Any:
        """The model at a position, by default the mode."""
        return self.task.moved(self.fit.change if z is None else self.change(z))

    def change(self, z: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return self.fit.change + z @ self.axes

    @bound
    @precise
    def log_prior(self, z: Vector) -> Scalar:
        """As a density of `z`. An unknown with no prior has a flat one."""
        mean, precision = self.task.pull
        sizes = jnp.where(precision > 0, jnp.log(positive(precision) / (2 * jnp.pi)) / 2, 0)
        return jnp.sum(
            sizes + jnp.log(jnp.diag(self.axes)) - precision * (self.change(z) - mean) ** 2 / 2
        )

    @bound
    @precise
    def log_density(self, z: Vector) -> Scalar:
        """The joint density of `z` and the measured outputs: the posterior, up to the evidence."""
        return self.log_prior(z) + self._gain(z) + self._peak

    @property
    @precise
    def log_evidence(self) -> Scalar:
        """The density of the measured outputs, by Laplace's approximation."""
        if not self.proper:
            raise ValueError("The evidence needs a Normal or LogNormal prior on every parameter.")
        return (
            self.log_prior(jnp.zeros(self.size)) + self._peak + self.size / 2 * jnp.log(2 * jnp.pi)
        )

    @precise
    def covariance(self, quantity: Quantity | None = None) -> Float[Array, "n n"]:
        """By Laplace's approximation, of a function of the model, flattened.

        The default is a block model's `coefficients`, or a grey-box model's `values`.
        """

        def flat(change: Vector) -> Array:
            return ravel_pytree((quantity or _unknowns)(self.task.moved(change)))[0]

        rows = self.axes @ linearised(flat, self.fit.change, self.task.differences)[1]
        return rows.T @ rows

    def sample(
        self, key: PRNGKeyArray, draws: int = 256, chains: int = 4
    ) -> Float[Array, "chains draws size"]:
        """Positions from the exact posterior, by elliptical slice sampling."""
        sizes = checked_size(draws, "draws", 8, 100_000), checked_size(chains, "chains", 1, 1024)
        positions, stuck = draw(key, self, *sizes, BURN_IN)
        if not is_traced(stuck) and stuck:
            raise FitError(Status.STUCK_CHAIN)
        return positions

    def mean(
        self, key: PRNGKeyArray, quantity: Quantity | None = None, draws: int = 256, chains: int = 4
    ) -> PyTree[Array]:
        """The exact posterior mean of a function of the model, from draws.

        Its derivative is the covariance of the function with the log density's derivative, plus
        the mean of its own. Positions move with the Laplace fit, which leaves little to sample.
        """
        positions = jax.lax.stop_gradient(self).sample(key, draws, chains).reshape(-1, self.size)
        logs = _remainders(self, positions)
        weights = jax.nn.softmax(logs - jax.lax.stop_gradient(logs))
        values = jax.vmap(lambda z: (quantity or _unknowns)(self.model(z)))(positions)
        # Averaging differences keeps float32's precision on a large offset.
        return jax.tree.map(lambda v: v[0] + precise(jnp.tensordot)(weights, v - v[0], 1), values)

    @bound
    def remainder(self, z: Vector) -> Scalar:
        """The log density over that of the Laplace approximation, less its value at the mode."""
        (mean, precision), shift = self.task.pull, z @ self.axes
        prior = precision @ (shift * (shift / 2 + self.fit.change - mean))
        return self._gain(z) - prior + z @ z / 2

    def _squares(self, predicted: Channels) -> Channels:
        return self.fit.criterion.standardise(self.task.errors(predicted, self.task.observed)) ** 2

    def _gain(self, z: Vector) -> Scalar:
        """The log likelihood, less that at the mode. Sums of differences keep their precision."""
        rise = total(
            self._squares(self.task.predict(self.change(z))) - self._squares(self.fit.predicted)
        )
        if isinstance(self.fit.criterion, _Known):
            return -rise.sum() / 2
        count = total(self.task.observed)
        return -jnp.sum(count * jnp.log1p(rise / positive(count))) / 2

    @property
    def _peak(self) -> Scalar:
        """The log likelihood at the mode."""
        count = self.task.observed.sum(axis=1, dtype=float)
        units = count @ jnp.log(jnp.diag(self.fit.criterion.mixing)) + self.task.log_weight
        if isinstance(self.fit.criterion, _Known):
            squares = self._squares(self.fit.predicted).sum()
            return units - (squares + count.sum() * jnp.log(2 * jnp.pi)) / 2
        half = positive(count) / 2
        return units + jnp.sum(gammaln(half) - half * jnp.log(2 * jnp.pi * half) - jnp.log(2))


class Sampling(IterativeLearning):
    """What `SAEM` is to a grey-box model. Its noise is integrated out, so nothing is learned."""

    sampler: SAEM

    SAMPLES: ClassVar = True

    def __init__(self, sampler: SAEM) -> None:
        super().__init__(Squared())
        self.sampler = sampler

    @property
    def name(self) -> str:
        return "elliptical slice sampling"

    @property
    def chains(self) -> int:
        return self.sampler.chains

    def estimate(self, key: PRNGKeyArray, task: Task) -> Outcome:
        """Its spread has a row for each draw."""
        found, sampler = Posterior.of(task, None, search=True, proper=True), self.sampler
        positions, stuck = draw(
            key, found, sampler.draws, sampler.chains, BURN_IN + sampler.burn_in[1]
        )
        changes = found.change(positions.reshape(-1, found.size))
        mean = changes.mean(axis=0)
        spread = Spread(
            axes=(changes - mean) / len(changes) ** 0.5,
            determined=found.determined,
            freedom=found.size - jnp.sum(found.axes**2 * task.pull.precision),
            inflation=jnp.ones(()),
            stand_ins=task.errors(found.fit.predicted, task.observed),
            shortfall=0 * mean,
        )
        return Outcome(found.fit, mean, spread, stuck=stuck)


@compiled(static_argnames=("draws", "chains", "burn_in"))
def draw(
    key: PRNGKeyArray, posterior: Posterior, draws: int, chains: int, burn_in: int
) -> tuple[Float[Array, "chains draws size"], Bool[Array, ""]]:
    """Positions, and whether the chains were stuck."""
    steps = burn_in + draws * MOST_THINNING
    key, momentum_key = jax.random.split(key)
    momenta = jax.random.normal(momentum_key, (steps, chains, posterior.size))
    _, kept, moves = slice.walk(key, posterior.remainder, 0 * momenta[0], momenta, lambda z: z)
    return kept[burn_in::MOST_THINNING].swapaxes(0, 1), moves.stuck.mean() > 0.5


@compiled()
def _remainders(posterior: Posterior, positions: Array) -> Float[Array, " draws"]:
    return jax.lax.map(jax.checkpoint(posterior.remainder), positions, batch_size=64)


def _unknowns(model: Any) -> PyTree[Array]:
    return model.coefficients if isinstance(model, Cascade) else model.values
