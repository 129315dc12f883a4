"""The Gaussian posterior of a linearised model."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsysid._linalg import cholesky, gram, invert_lower, padded_cholesky
from jaxsysid._tools import Scalar, replace
from jaxsysid.methods.hyper import Matrix, Moment
from jaxsysid.methods.problem import Linearisation
from jaxsysid.models.cascade import Cascade, Vector
from jaxsysid.models.priors import Rows


class Laplace(eqx.Module):
    """The posterior under a linearised likelihood, held exactly to the pins.

    It is computed in whitened coordinates, where the prior is standard normal. They stay well
    conditioned however small the prior makes some coefficients.
    """

    origin: Vector
    whitened: Vector  # the origin in those coordinates
    colourer: Matrix  # from them to the coefficients
    normals: Float[Array, "pins size"]  # orthonormal directions that the pins forbid
    pin_sizes: Float[Array, " pins"]  # the prior's standard deviation of each pinned quantity
    root: Matrix  # the precision's Cholesky factor
    axes: Matrix  # its inverse: a standard normal row times this has the posterior's spread
    step: Vector  # from the origin to the mean

    @classmethod
    def of(cls, model: Cascade, line: Linearisation) -> Self:
        """Combine a linearisation with the model's present priors and noise."""
        whitened, colourer = model.whiten(line.origin), model.colourer()
        pins = line.pins @ colourer
        pin_sizes = jnp.linalg.norm(pins, axis=1)
        normals = pins / pin_sizes[:, None]
        if len(pins) > 1:
            overlap = padded_cholesky(normals @ normals.T, 0)
            normals = invert_lower(overlap) @ normals
            pin_sizes *= jnp.diag(overlap)
        free = _project_transposed(normals, colourer)
        sharpen = (line.std / model.noise.std) ** 2
        root, axes = _factorise(sharpen * line.information, free)
        slope = free @ (sharpen * line.gradient) - _project(normals, whitened)
        return cls(
            line.origin, whitened, colourer, normals, pin_sizes, root, axes, (axes @ slope) @ axes
        )

    def allowed(self, change: Rows) -> Rows:
        """A whitened change, less the part that the pins forbid."""
        return _project(self.normals, change)

    def shift(self, change: Rows) -> Rows:
        """The change of the coefficients for a whitened change."""
        return self.allowed(change) @ self.colourer.T

    def damped(self, damping: Scalar) -> Self:
        """With so many times the prior's precision added, about the origin."""
        extra = cholesky(jnp.eye(len(self.axes)) + damping * self.axes @ self.axes.T)
        inverse = invert_lower(extra)
        axes = inverse @ self.axes
        step = inverse @ (self.step @ self.root) @ axes
        return replace(self, root=self.root @ extra, axes=axes, step=step)

    def response(self, gradient: Vector) -> Vector:
        """How far the mean would move if the log likelihood had this gradient added."""
        return self.shift((self.axes @ self.allowed(gradient @ self.colourer)) @ self.axes)

    @property
    def mean(self) -> Vector:
        return self.origin + self.shift(self.step)

    def draws(self, key: PRNGKeyArray, centre: Vector, shape: tuple[int, ...]) -> Rows:
        return centre + self.shift(jax.random.normal(key, (*shape, len(centre))) @ self.axes)

    def locate(self, model: Cascade, coefficients: Rows) -> Rows:
        """The standard normal rows that give these coefficients."""
        return (model.whiten(coefficients - self.origin) - self.step) @ self.root

    @property
    def covariance(self) -> Matrix:
        """Of the whitened coefficients."""
        return gram(_project_transposed(self.normals, self.axes))

    @property
    def moment(self) -> Moment:
        mean = self.whitened + self.allowed(self.step)
        return Moment(self.colourer, self.covariance + jnp.outer(mean, mean))

    @property
    def freedom(self) -> Vector:
        """How far the data, from 0 to 1, determine each whitened coefficient."""
        return 1 - jnp.sum(self.axes**2, axis=0)

    @property
    def log_occam(self) -> Scalar:
        """The log evidence, less the log likelihood, when the origin is the mode."""
        sizes = jnp.concatenate([jnp.diag(self.root), self.pin_sizes])
        return -self.whitened @ self.whitened / 2 - jnp.log(sizes).sum()


def _factorise(information: Matrix, free: Matrix) -> tuple[Matrix, Matrix]:
    """The Cholesky factor of `I + free @ information @ free.T`, and its inverse."""
    root = cholesky(jnp.eye(len(free)) + free @ information @ free.T)
    axes = invert_lower(root)
    if root.dtype == jnp.float32:
        # Precise data drown the identity in rounding. In the first factor's axes they no longer do.
        rows = axes @ free
        second = cholesky(axes @ axes.T + rows @ information @ rows.T)
        root, axes = root @ second, invert_lower(second) @ axes
    return root, axes


def _project(normals: Float[Array, "pins size"], rows: Rows) -> Rows:
    return rows - (rows @ normals.T) @ normals


def _project_transposed(normals: Float[Array, "pins size"], rows: Matrix) -> Matrix:
    """Built that way round, since XLA's fast product takes no transpose on its left."""
    return rows.T - normals.T @ (normals @ rows.T)
