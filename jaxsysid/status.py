"""How a fit ended. Codes are integers, so that they pass through `jit` and `vmap`."""

import enum
from collections.abc import Callable, Mapping

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

Progress = Callable[[str], None]  # told of each stage of a fit as it starts


class Status(enum.IntEnum):
    OK = 0
    INPUT_NOT_FINITE = 1
    OUTPUT_INFINITE = 2
    TOO_FEW_SAMPLES = 3
    CONSTANT_INPUT = 4
    CONSTANT_OUTPUT = 5
    RESULT_NOT_FINITE = 6
    STUCK_CHAIN = 7
    DIVERGED = 8
    STEP_TOO_COARSE = 9
    GRADIENT_NOT_FINITE = 10
    NOT_CONVERGED = 11
    LOST_IN_ROUNDING = 12
    NOISE_UNSEEN = 13
    NOT_COUNTS = 14

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_CONSTANT = (
    "is constant, so it shows nothing of the system. If it varies by a tiny part of its level, "
    "subtract the level or enable float64"
)
_MESSAGES = {
    Status.OK: "ok",
    Status.INPUT_NOT_FINITE: "the input holds NaN or infinity. Only outputs may be missing",
    Status.OUTPUT_INFINITE: "the output holds infinity. Mark a missing sample with NaN",
    Status.TOO_FEW_SAMPLES: "there are too few measured output samples for this model",
    Status.CONSTANT_INPUT: f"the input {_CONSTANT}",
    Status.CONSTANT_OUTPUT: f"the output {_CONSTANT}",
    Status.RESULT_NOT_FINITE: (
        "the fit gave NaN or infinity. Check that your basis functions are finite in the input's "
        "units, and that your kernel has a finite gradient; or enable float64"
    ),
    Status.STUCK_CHAIN: "the sampler could not move. Enable float64, or fit with MAP()",
    Status.DIVERGED: (
        "the simulation gives NaN or infinity from its starting values, and no step mended that. "
        "Check the equations and the start; for an ODE, raise substeps or pass a diffrax solver"
    ),
    Status.STEP_TOO_COARSE: (
        "the step is too coarse for the fitted model: halving it changes the output too much. "
        "Raise substeps, or pass a diffrax solver if the system is stiff"
    ),
    Status.GRADIENT_NOT_FINITE: (
        "the model's derivatives are not finite, as a square root's are at zero. Keep such terms "
        "away from that point, or fit with IterativeLearning(differences=True)"
    ),
    Status.LOST_IN_ROUNDING: (
        "the output changes so little in a sample, beside its level, that rounding distorts the "
        'simulation. Enable float64, by jax.config.update("jax_enable_x64", True)'
    ),
    Status.NOISE_UNSEEN: "the errors are too small or too few to show the noise. Give noise=",
    Status.NOT_COUNTS: "Poisson outputs must be whole numbers from 0, and Bernoulli ones 0 or 1",
    Status.NOT_CONVERGED: (
        "the criterion was still falling when the iterations ran out. Start nearer, or raise "
        "IterativeLearning(iterations=)"
    ),
}


class FitError(ValueError):
    """A fit was refused or failed. `status` gives the cause."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"Cannot fit: {self.status.message}" + (f" ({self.detail})." if self.detail else ".")


def first_failure(failures: Mapping[Status, Bool[ArrayLike, ""]]) -> Int[Array, ""]:
    """The first status whose condition holds, or OK."""
    code = jnp.int32(Status.OK)
    for status, failed in reversed(list(failures.items())):
        code = jnp.where(failed, jnp.int32(status), code)
    return code
