"""Several outputs, each with a block model of its own."""

from collections.abc import Sequence
from typing import Any, NoReturn

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsysid._tools import bound, replace
from jaxsysid.band import Band
from jaxsysid.data import Data, each_output
from jaxsysid.estimates.base import Estimate, Run
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.models.block import State
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import Status, first_failure


class Outputs(eqx.Module):
    """Models that share their inputs. It is called and stepped as each of them is."""

    models: tuple[Cascade, ...]

    def __call__(self, u: Any, past: Any = None) -> Float[Array, "time outputs"]:
        return jnp.column_stack([model(u, past) for model in self.models])

    def initial_state(self, past: Any = 0.0) -> State:
        return tuple(model.initial_state(past) for model in self.models)

    @bound
    def step(self, state: State, u: ArrayLike) -> tuple[State, Float[Array, " outputs"]]:
        steps = [model.step(own, u) for model, own in zip(self.models, state, strict=True)]
        return tuple(own for own, _ in steps), jnp.stack([y for _, y in steps])

    def __str__(self) -> str:
        return f"{len(self.models)} block models"


class OutputsEstimate(Estimate):
    """`outputs[k]` is the estimate for output k, with its responses and nonlinearities."""

    model: Outputs
    parts: tuple[BlockEstimate, ...]  # without their data

    @classmethod
    def of(cls, parts: list[BlockEstimate]) -> "OutputsEstimate":
        statuses = jnp.stack([part.status for part in parts])
        weights = zip(*(part.weights for part in parts), strict=True)
        return cls(
            model=Outputs(tuple(part.model for part in parts)),
            status=first_failure({s: jnp.any(statuses == s) for s in Status if s != Status.OK}),
            weights=tuple(map(jnp.column_stack, weights)),
            freedom=jnp.stack([part.freedom for part in parts]).sum(),
            iterations=jnp.stack([part.iterations for part in parts]).max(),
            data=(),
            method=parts[0].method,
            parts=tuple(replace(part, weights=()) for part in parts),
        )

    @property
    def outputs(self) -> list[BlockEstimate]:
        pairs = enumerate(zip(self.parts, each_output(self.data), strict=True))
        return [
            replace(part, data=data, weights=tuple(w[:, k] for w in self.weights))
            for k, (part, data) in pairs
        ]

    @property
    def cut_off(self) -> Bool[Array, ""]:
        return sum(part.cut_off for part in self.parts) > 0  # type: ignore[return-value]

    @property
    def warning(self) -> str | None:
        return next(filter(None, (part.warning for part in self.parts)), None)

    def impulse_response(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError("Each output has its own blocks: ask estimate.outputs[k].")

    step_response = frequency_response = nonlinearity = find = impulse_response

    def prefixed(self) -> list[tuple[str, Any]]:
        return [(f"output{k}_", own) for k, own in enumerate(self.outputs)]

    def predictions(self) -> list[Band]:
        runs = zip(*(own.predictions() for own in self.outputs), strict=True)
        return list(map(_columns, runs))

    def run(self, u: Any, past: Any, level: float, noise: bool) -> Run:
        return _side_by_side([own.run(u, past, level, noise) for own in self.outputs])

    def run_beside(self, data: Data, level: float, place: int = 0) -> tuple[Run, int]:
        runs, starts = zip(*(own.run_beside(data, level) for own in self.outputs), strict=True)
        return _side_by_side(runs), max(starts)


def _side_by_side(runs: Sequence[Run]) -> Run:
    return Run(_columns([run.band for run in runs]), [text for run in runs for text in run.beyond])


def _columns(bands: Sequence[Band]) -> Band:
    return Band(*map(jnp.column_stack, zip(*bands, strict=True)))
