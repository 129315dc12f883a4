"""Grey-box models: the user's own equations, with unknown parameters."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float, Int, PyTree

from jaxsysid._control import unrolled
from jaxsysid._tools import blank, bound, precise, replace, take
from jaxsysid.data import as_arrays, as_input, as_past
from jaxsysid.models import parameters
from jaxsysid.models.parameters import Parameter, each

State: TypeAlias = PyTree[Array]
Function = Callable[[State, Any, PyTree[Array]], Any]  # of the state, the input and the parameters


class Drive(NamedTuple):
    """What moves a model on by one sample. A record's has time as its first axis."""

    sample: Int[Array, ""]
    u: Array | None
    course: Float[Array, "powers *inputs"] | None = None  # of the input until the next sample


class Running(NamedTuple):
    """The state that `step` carries."""

    x: State
    lost: State  # to rounding
    sample: Int[Array, ""]


Stepper = Callable[[State, Drive], tuple[State, Float[Array, " outputs"]]]


class GreyBox(eqx.Module):
    """A state that moves with an input, and an output read from it."""

    dynamics: Function = eqx.field(static=True)
    output: Function = eqx.field(static=True)
    params: PyTree[Parameter]
    x0: State | jax.tree_util.Partial

    UNROLL: ClassVar[int] = 1

    def __init__(self, dynamics: Function, output: Function, params: PyTree, x0: Any) -> None:
        if not (callable(dynamics) and callable(output)):
            raise TypeError(f"{type(self).__name__} takes two functions of (x, u, p).")
        if x0 is None or any(map(parameters.is_parameter, parameters.listed(x0))):
            raise TypeError(
                "x0 must be the initial state. To estimate it, put its start in params, "
                'and give a function such as x0=lambda p: p["x0"].'
            )
        self.dynamics, self.output = dynamics, output
        self.params = parameters.as_parameters(params)
        self.x0 = jax.tree_util.Partial(x0) if callable(x0) else as_arrays(x0, "x0")

    @abc.abstractmethod
    def advance(self, x: State, drive: Drive, p: PyTree[Array], lost: State) -> tuple[State, State]:
        """The state at the next sample, and what rounding has taken from it, if that is known."""

    @precise
    def __call__(self, u: Any, x0: State = None, past: Any = None) -> Float[Array, "time *outputs"]:
        """Simulate from `x0`, or from the model's own. With no input, `u` counts the samples."""
        drive = self.drive(as_input(u), as_past(past))
        outputs = self.run(drive, as_arrays(x0, "x0"))[1]
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def __str__(self) -> str:
        return f"{type(self).__name__}({sum(parameters.sizes(self.params))} unknown)"

    @property
    def values(self) -> PyTree[Array]:
        """The parameters as plain arrays, under their names."""
        return parameters.values(self.params)

    def placed(self, samples: int, dt: Any) -> Self:
        """This model for records of so many samples, `dt` apart."""
        return replace(self, params=each(lambda entry: entry.spanning(samples), self.params))

    def moved(self, change: Float[Array, " size"]) -> Self:
        return replace(self, params=parameters.moved(self.params, change))

    def finer(self, factor: int) -> Self | None:
        """The same equations, solved more exactly. None if there is no step to shorten."""
        return None

    def drive(self, u: Array, past: Array | None) -> Drive:
        return Drive(jnp.arange(len(u)), jnp.asarray(u) if u.size else None)

    def initial(self, given: State = None) -> State:
        """The state at the first sample: the one given, or else the model's own."""
        own = as_arrays(self.x0(self.at(self.values, 0)), "x0") if callable(self.x0) else self.x0
        return conformed(own if given is None else given, own, "x0")

    def initial_state(self, x0: State = None) -> Running:
        """The state for `step`, from `x0` or from the model's own. Its `.x` is in your own form."""
        x = self.initial(as_arrays(x0, "x0"))
        return Running(x, jax.tree.map(jnp.zeros_like, x), jnp.int32(0))

    @bound
    @precise
    def step(self, state: Running, u: Any) -> tuple[Running, Float[Array, "*outputs"]]:
        """The next state and this sample's output, as `lax.scan` expects.

        The input is held until the next sample, as a controller's is.
        """
        if not isinstance(state, Running):
            raise TypeError("step takes the state that model.initial_state(x0) gives.")
        u = None if u is None else jnp.asarray(u, float).squeeze()
        drive = Drive(state.sample, u, None if u is None else u[None])
        (x, lost), y = self._step(self.values, state.x, state.lost, drive)
        return Running(x, state.lost if lost is None else lost, state.sample + 1), y.squeeze()

    def stepper(self) -> Stepper:
        """A function for `lax.scan`: from a state and a drive to the next state and the output."""
        values = self.values

        def step(x: State, drive: Drive) -> tuple[State, Float[Array, " outputs"]]:
            (following, _), y = self._step(values, x, None, drive)
            return following, y

        return step

    def run(self, drive: Drive, x0: State = None) -> tuple[State, Float[Array, "time outputs"]]:
        """The state and the output at every sample."""
        values, start = self.values, self.initial(x0)

        def step(state: tuple[State, State], drive: Drive) -> tuple[tuple, tuple[State, Array]]:
            following, y = self._step(values, *state, drive)
            return following, (state[0], y)

        lost = blank(lambda: self._step(values, start, None, take(drive, 0))[0][1])
        return jax.lax.scan(step, (start, lost), drive, unroll=unrolled(self.UNROLL))[1]

    def starts_only(self, drive: Drive) -> list[bool]:
        """For each parameter, whether `x0` reads it and the equations do not."""
        if not callable(self.x0):
            return [False] * len(parameters.listed(self.params))
        first, x = take(drive, 0), self.initial()
        step = _reads(lambda m: m.stepper()(x, first), self)
        start = _reads(lambda m: m.initial(), self)
        return [a and not b for a, b in zip(start, step, strict=True)]

    def _step(self, values: PyTree, x: State, lost: State, drive: Drive) -> tuple[tuple, Array]:
        p = self.at(values, drive.sample)
        try:
            y = jnp.ravel(jnp.asarray(self.output(x, drive.u, p), float))
            return self.advance(x, drive, p, lost), y
        except TypeError as error:
            u = "None, as there is no input" if drive.u is None else f"of shape {drive.u.shape}"
            error.add_note(
                f"The model's functions take (x, u, p), and here u is {u}. They are traced by JAX, "
                "so they need jax.numpy in place of numpy, and jnp.where in place of if."
            )
            raise

    def at(self, values: PyTree[Array], sample: Any) -> PyTree[Array]:
        """The parameters as the user's functions get them at one sample."""
        return each(lambda parameter, value: parameter.at(value, sample), self.params, values)


@dataclasses.dataclass(frozen=True)
class _Affine:
    """Equal ones share a compilation, which closures would not."""

    f: Callable[..., Array]
    g: Callable[..., Array]

    def __call__(self, x: Array, u: Array | None, p: dict[str, Array]) -> Array:
        given = (x,) if u is None else (x, u)
        return jnp.asarray(self.f(*given)) + jnp.dot(p["theta"], jnp.asarray(self.g(*given)))


def _reading(x: Array, u: Array | None, p: dict[str, Array]) -> Array:
    return jnp.dot(x, p["c"])


class StateSpace(GreyBox):
    """A model in discrete time: `step(x, u, p)` is the next state, and `output(x, u, p)` is `y`.

    `params` holds the starting values, under any names. `x0` is the initial state, or a function
    of `p` if it is to be estimated; parameters that only it reads belong to each experiment.
    """

    UNROLL: ClassVar = 8

    def __init__(self, step: Function, output: Function, params: PyTree, x0: Any) -> None:
        super().__init__(step, output, params, x0)

    @classmethod
    def affine(
        cls, f: Callable[..., Array], g: Callable[..., Array], c: Any, theta: Any, x0: Any
    ) -> "StateSpace":
        """`x⁺ = f(x) + Θ g(x)` and `y = cᵀx`. If the data have an input, `f` and `g` get it too.

        `theta` is the start of Θ, which may be `Symmetric` or `Diagonal`. It is named "theta",
        and the fixed `c` is named "c".
        """
        return cls(_Affine(f, g), _reading, {"theta": theta, "c": parameters.Fixed(c)}, x0)

    def advance(self, x: State, drive: Drive, p: PyTree[Array], lost: State) -> tuple[State, None]:
        return conformed(self.dynamics(x, drive.u, p), x, "The result of step"), None


def conformed(result: Any, state: State, name: str) -> State:
    """`result` as floats in the form of `state`. A list or a tuple may stand for an array."""
    try:
        if isinstance(state, list | tuple) and not hasattr(state, "_fields"):
            result = type(state)(result)
        return jax.tree.map(_shaped, state, result)
    except (TypeError, ValueError):
        expected, found = (jax.tree.map(jnp.shape, tree) for tree in (state, result))
        found = (len(found),) if isinstance(found, list) and not any(found) else found
        raise ValueError(f"{name} must be shaped as the state, {expected}, not {found}.") from None


def _shaped(like: Array, value: Any) -> Array:
    array = jnp.asarray(value, float)
    if array.squeeze().shape != like.squeeze().shape:
        raise ValueError
    return array.reshape(like.shape)


def _reads(function: Callable[[GreyBox], Any], model: GreyBox) -> list[bool]:
    """Which parameters a function of the model depends on, going by its traced program."""
    program = jax.make_jaxpr(lambda params: function(replace(model, params=params)))(model.params)
    used = iter(dce_jaxpr(program.jaxpr, True)[1])
    leaves = map(jax.tree.leaves, parameters.listed(model.params))
    return [sum(next(used) for _ in own) > 0 for own in leaves]
