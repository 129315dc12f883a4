"""Any Equinox module, such as a neural network, as a static block."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsysid._linalg import cholesky
from jaxsysid._tools import Scalar, import_late, precise, replace
from jaxsysid.models.block import Block, Signal
from jaxsysid.models.priors import Ridge
from jaxsysid.models.static import Spline, Static

KNOTS = 24
REACH = 4.0  # the module's input spans about ±3 on the data, as a normal signal would
LEEWAY = 0.3  # the prior standard deviation of a weight's change
LESSONS = 2000  # steps of Adam
MOST_WEIGHTS = 1_000_000


class _Held(Ridge):
    """Its size is not learned: a trained module leaves nothing for the coefficients to explain."""

    @property
    def restraint(self) -> np.ndarray:
        return np.full(1, 1e4)


class Network(Static):
    """A module from one number to one number, trained by gradient steps.

    It works between standardised signals. The block's coefficients are a gain, and a smooth
    correction that spans what small changes of the weights could do. So its bands allow for the
    weights' uncertainty, though they are not sampled.
    """

    arrays: Any  # the module's
    offsets: Float[Array, "2"]  # of its input and its output, trained with it
    freedom: Float[Array, "knots knots"]  # from the correction's coefficients to a spline's
    rest: tuple = eqx.field(static=True)  # the module's other leaves, and its structure
    shape: tuple[int, ...] = eqx.field(static=True)  # in which it takes its number

    MARGIN: ClassVar = Spline.MARGIN

    def __init__(self, module: Callable[[Array], Array]) -> None:
        Block.__init__(self, 1 + KNOTS, _Held(1 + KNOTS))  # type: ignore[call-arg, arg-type]
        arrays, rest = eqx.partition(module, eqx.is_array)
        self.arrays = jax.tree.map(
            lambda x: x.astype(float) if eqx.is_inexact_array(x) else x, arrays
        )
        leaves, structure = jax.tree.flatten(rest)
        self.rest, self.shape = (tuple(leaves), structure), _input_shape(module)
        self.offsets, self.freedom = jnp.zeros(2), jnp.eye(KNOTS)
        if (count := len(self.weights)) > MOST_WEIGHTS:
            raise ValueError(
                f"The module has {count:,} weights, and the limit is {MOST_WEIGHTS:,}."
            )

    @property
    def module(self) -> Any:
        leaves, structure = self.rest
        return eqx.combine(self.arrays, jax.tree.unflatten(structure, leaves))

    @property
    def weights(self) -> Float[Array, " weights"]:
        return ravel_pytree((self.offsets, eqx.filter(self.arrays, eqx.is_inexact_array)))[0]

    def with_weights(self, weights: Float[Array, " weights"]) -> Self:
        trained, others = eqx.partition(self.arrays, eqx.is_inexact_array)
        offsets, trained = ravel_pytree((self.offsets, trained))[1](weights)
        return replace(self, offsets=offsets, arrays=eqx.combine(trained, others))

    def evaluate(self, coefficients: Float[Array, " size"], x: Signal) -> Signal:
        correction = self.stand_in().evaluate(self.freedom @ coefficients[1:], x)
        return coefficients[0] * jax.vmap(self._alone)(x) + correction

    def stand_in(self) -> Block:
        return Spline(KNOTS)

    @precise
    def imitating(self, fitted: Block) -> Self:
        optax, grid = import_late("optax"), jnp.linspace(-1, 1, 128)
        target = fitted.evaluate(fitted.coefficients, grid)
        adam = optax.adam(optax.cosine_decay_schedule(0.01, LESSONS))

        def loss(weights: Array) -> Scalar:
            return jnp.mean((jax.vmap(self.with_weights(weights)._alone)(grid) - target) ** 2)

        def lesson(_: int, state: tuple[Array, Any]) -> tuple[Array, Any]:
            change, memory = adam.update(jax.grad(loss)(state[0]), state[1])
            return state[0] + change, memory

        weights, _ = jax.lax.fori_loop(0, LESSONS, lesson, (self.weights, adam.init(self.weights)))
        knots = jnp.asarray(fitted.identity(KNOTS), float)
        slopes = jax.jacrev(lambda w: jax.vmap(self.with_weights(w)._alone)(knots))(weights)
        return replace(
            self.with_weights(weights).in_units_of(fitted),
            coefficients=jnp.asarray(self.identity(self.size), float),
            freedom=LEEWAY * cholesky(slopes @ slopes.T),
        )

    def _alone(self, x: Scalar) -> Scalar:
        y = self.module((REACH * x + self.offsets[0]).reshape(self.shape))
        return jnp.reshape(y, ()) + self.offsets[1]

    def __str__(self) -> str:
        return f"{type(self.module).__name__}({len(self.weights) - 2} weights)"


def _input_shape(module: Callable[[Array], Array]) -> tuple[int, ...]:
    """A scalar, or a vector of one: Equinox's layers are built for either."""
    errors = []
    for shape in (), (1,):
        try:
            result = jax.eval_shape(lambda x: module(x), jnp.zeros(shape))
        except Exception as error:  # whatever the user's module raises
            errors.append(f"raises {error!r}")
        else:
            if getattr(result, "size", None) == 1:
                return shape
            errors.append(f"gives {result}")
    raise TypeError(f"A static block must map one number to one number, but this one {errors[-1]}.")
