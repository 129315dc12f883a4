"""How a fit ended. Codes are integers, so that they pass through `jit` and `vmap`."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int


class Status(enum.IntEnum):
    OK = 0
    INPUT_NOT_FINITE = 1
    OUTPUT_INFINITE = 2
    TOO_FEW_SAMPLES = 3
    CONSTANT_INPUT = 4
    CONSTANT_OUTPUT = 5
    RESULT_NOT_FINITE = 6
    STUCK_CHAIN = 7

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
}


class FitError(ValueError):
    """A fit was refused or failed. `status` gives the cause."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"Cannot fit: {self.status.message}" + (f" ({self.detail})." if self.detail else ".")


def first_failure(failures: dict[Status, Bool[ArrayLike, ""]]) -> Int[Array, ""]:
    """The first status whose condition holds, or OK."""
    code = jnp.int32(Status.OK)
    for status, failed in reversed(failures.items()):
        code = jnp.where(failed, jnp.int32(status), code)
    return code
