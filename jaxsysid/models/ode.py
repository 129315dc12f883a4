"""Grey-box models in continuous time."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from jaxsysid._control import unrolled
from jaxsysid._tools import Scalar, epsilon, import_late, replace
from jaxsysid.data import as_number
from jaxsysid.models.block import checked_size
from jaxsysid.models.grey import Drive, Function, GreyBox, State, conformed
from jaxsysid.models.holds import HOLDS

Slope = Callable[[ArrayLike, State], State]  # per sample, at a time from 0 to 1 between two samples


class ODE(GreyBox):
    """`derivative(x, u, p)` is dx/dt, and `output(x, u, p)` is `y`. The rest is as in `StateSpace`.

    Between samples the input is "held", "linear" or "band-limited". Each interval takes `substeps`
    Runge-Kutta steps; left open, `fit` takes as many as the fitted model needs. For a stiff system
    pass a diffrax `solver`, such as `diffrax.Kvaerno5()`, which chooses its own steps to meet the
    relative `tolerance`. `dt` is needed only to simulate a model that has not been fitted.
    """

    dt: Scalar | None
    hold: str = eqx.field(static=True)
    substeps: int = eqx.field(static=True)
    open: bool = eqx.field(static=True)  # whether `fit` may raise `substeps`
    solver: Any = eqx.field(static=True)
    tolerance: Scalar | None

    MOST_SUBSTEPS: ClassVar = 512

    def __init__(
        self,
        derivative: Function,
        output: Function,
        params: PyTree,
        x0: Any,
        *,
        substeps: int | None = None,
        hold: str = "held",
        solver: Any = None,
        tolerance: float | None = None,
        dt: Any = None,
    ) -> None:
        super().__init__(derivative, output, params, x0)
        if hold not in HOLDS:
            raise ValueError(f"hold must be one of {list(HOLDS)}, not {hold!r}.")
        if solver is not None and not isinstance(solver, import_late("diffrax").AbstractSolver):
            raise TypeError("solver must be an instance such as diffrax.Kvaerno5().")
        if (substeps if solver is not None else tolerance) is not None:
            raise ValueError("Give either substeps, or a solver and perhaps its tolerance.")
        self.open = substeps is None and solver is None
        self.substeps = checked_size(2 if substeps is None else substeps, "substeps", 1, 10_000)
        self.hold, self.solver = hold, solver
        self.tolerance = None if tolerance is None else as_number(tolerance, "tolerance")
        self.dt = None if dt is None else as_number(dt, "dt")

    def placed(self, samples: int, dt: Any) -> Self:
        return replace(super().placed(samples, dt), dt=dt)

    def finer(self, factor: int) -> Self | None:
        return replace(self, substeps=self.substeps * factor) if self.solver is None else None

    def drive(self, u: Array, past: Array | None) -> Drive:
        drive = super().drive(u, past)
        return drive if drive.u is None else drive._replace(course=HOLDS[self.hold](drive.u, past))

    def advance(self, x: State, drive: Drive, p: PyTree[Array], lost: State) -> tuple[State, State]:
        if self.dt is None:
            raise ValueError("This ODE has not been fitted, so it needs ODE(..., dt=) to simulate.")
        if self.solver is None:
            # Kahan's summation, or a slow state far from zero would stand still in float32.
            change = _runge_kutta(self._slope(drive.course, p, self.dt), x, self.substeps)
            change = change if lost is None else _plus(change, 1, lost)
            following = _plus(x, 1, change)
            return following, jax.lax.stop_gradient(_plus(change, -1, _plus(following, -1, x)))

        def interval(x: State, tolerance: Scalar | None, *given: Any) -> State:
            return _adaptive(self._slope(*given), x, self.solver, tolerance)

        return _by_its_jacobian(interval, x, self.tolerance, drive.course, p, self.dt), None

    def _slope(self, course: Array | None, p: PyTree[Array], dt: Scalar) -> Slope:
        def slope(time: ArrayLike, x: State) -> State:
            u = None if course is None else functools.reduce(lambda a, b: a * time + b, course)
            change = conformed(self.dynamics(x, u, p), x, "The result of derivative")
            return jax.tree.map(lambda rate: dt * rate, change)

        return slope


def _runge_kutta(slope: Slope, x: State, steps: int) -> State:
    """The state's change over one interval, by the classical fourth-order rule.

    Its stages are a loop. Written out, XLA compiles and often computes each of them several times.
    """
    nodes, weights = np.array([[0, 1 / 2, 1 / 2, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]]) / steps
    stages = jnp.asarray(np.column_stack([nodes, weights, np.roll(nodes, -1)]))

    def step(total: State, time: Scalar) -> tuple[State, None]:
        start = _plus(x, 1, total)

        def stage(state: tuple[State, State], row: Array) -> tuple[tuple, None]:
            (total, probe), (node, weight, ahead) = state, row
            direction = slope(time + node, probe)
            return (_plus(total, weight, direction), _plus(start, ahead, direction)), None

        return jax.lax.scan(stage, (total, start), stages, unroll=unrolled(4))[0][0], None

    return jax.lax.scan(step, jax.tree.map(jnp.zeros_like, x), jnp.arange(steps) / steps)[0]


def _plus(x: State, times: ArrayLike, direction: State) -> State:
    return jax.tree.map(lambda a, b: a + times * b, x, direction)


def _adaptive(slope: Slope, x: State, solver: Any, tolerance: Scalar | None) -> State:
    """One interval by diffrax, or NaN if it fails. So no step can pass over a change of input."""
    diffrax = import_late("diffrax")
    relative = max(1e-7, 100 * epsilon()) if tolerance is None else jax.lax.stop_gradient(tolerance)
    sizes = jax.lax.stop_gradient(ravel_pytree((x, slope(0.0, x)))[0])
    # The absolute tolerance follows the state, so that it holds in any units.
    absolute = 1e-3 * relative * jnp.abs(sizes[: len(sizes) // 2]).max()
    absolute += 1e-6 * relative * jnp.abs(sizes).max() + 1e-30
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, x, _: slope(time, x)),
        solver,
        t0=0.0,
        t1=1.0,
        dt0=1.0,
        y0=x,
        stepsize_controller=diffrax.PIDController(rtol=relative, atol=absolute),
        adjoint=diffrax.ForwardMode(),
        max_steps=4096,
        throw=False,
    )
    solved = solution.result == diffrax.RESULTS.successful
    return jax.tree.map(lambda ends: jnp.where(solved, ends[0], jnp.nan), solution.ys)


def _by_its_jacobian(function: Callable[..., State], *arguments: Any) -> State:
    """Call a function that has only forward derivatives, in a way that `jax.grad` can reverse."""
    flat, unravel = ravel_pytree(arguments)

    def plain(flat: Array) -> Array:
        return ravel_pytree(function(*unravel(flat)))[0]

    return ravel_pytree(arguments[0])[1](_reversible(plain, flat))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _reversible(function: Callable[[Array], Array], x: Array) -> Array:
    return function(x)


@_reversible.defjvp
def _reversible_jvp(function: Callable[[Array], Array], primals: tuple, tangents: tuple) -> tuple:
    def both(x: Array) -> Array:
        jacobian, value = jax.jacfwd(lambda x: 2 * (function(x),), has_aux=True)(x)
        return jnp.concatenate([value[..., None], jacobian], axis=-1)

    found = _reversible(both, *primals)  # a fit's derivative needs the model's second ones
    return found[..., 0], found[..., 1:] @ tangents[0]
