"""Compiled results against uncompiled ones, on the hot paths and on long records.

jax 0.10.2 can miscompile a product that feeds a sum, past 16,384 rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from common import report

import jaxsysid as sid
from jaxsysid._compiling import compiled
from jaxsysid.methods import marquardt, mode, sandwich, slice
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Problem
from jaxsysid.methods.task import Pull, Task
from jaxsysid.methods.widening import widened
from jaxsysid.models import scales
from jaxsysid.record import Record


def search_and_draws(model, data):
    record = Record((data,), model.memory)
    model = scales.placed(model, record.u, record.y, record.observed)
    problem = Problem.of(model, record)
    state = mode.gauss_newton_step(problem, mode._begin(problem, model))
    laplace, normals = Laplace.of(state.model, state.line), jnp.eye(4, model.size)
    target = slice.Remainder(problem, state.model, laplace)
    draws = laplace.draws(jax.random.key(0), laplace.mean, (1, 4))
    energies = jax.vmap(target)(target.lifted(normals))
    return state.line.information, state.evidence, energies, widened(problem, model, laplace, draws)


class Regression(Task):
    """Stands for a simulation, whose uncompiled loop would take hours."""

    rows: jax.Array

    def __init__(self, rows, y):
        self.measure([y], False)
        self.rows, self.sized = rows, jnp.ones(len(rows))
        self.pull, self.limited = Pull(0 * self.sized, 0 * self.sized), self.sized < 0

    def predict(self, change):
        return jnp.tanh(jnp.tensordot(change, self.rows, 1))


def entropy_and_intervals(rows, y):
    task, zero = Regression(rows, y), jnp.zeros(())
    weight, change = task.observed.astype(float), jnp.full(len(rows), 0.3)
    criterion = task.adapted(sid.criteria.Entropy(), task.predict(change), weight)
    local = marquardt._local(task, criterion, weight, task.pull, change)
    fit = marquardt.Descent(*local[:3], zero, zero, zero > 0, zero > 0)
    axes = sandwich.spread(task, fit).axes
    return local.gradient, local.hessian, axes.T @ axes


def difference(function, *arguments):
    found = compiled()(function)(*arguments)
    with jax.disable_jit():
        expected = function(*jax.device_put(arguments))
    pairs = zip(found, expected, strict=True)
    return max(np.linalg.norm(np.ravel(a - b)) / np.linalg.norm(np.ravel(b)) for a, b in pairs)


def main():
    rows, rng = [], np.random.default_rng(0)
    plant = sid.systems.plant(radius=(0.4, 0.5))
    model = sid.Wiener(sid.FIR.from_taps(plant.taps[:12]), sid.Spline(12))
    for x64, samples in (True, 16_385), (True, 40_001), (False, 40_001):
        with jax.enable_x64(x64):
            x = rng.normal(size=(3, 2, samples))
            y = np.tanh(0.31 * x.sum(axis=0)) + 0.1 * rng.laplace(size=(2, samples))
            found = (
                difference(search_and_draws, model, plant.record(samples)[0]),
                difference(entropy_and_intervals, x, y),
            )
        rows.append((64 if x64 else 32, f"{samples:,}", *(f"{own:.0e}" for own in found)))
    report("compiler", ("Bits", "Samples", "Search and draws", "Entropy and intervals"), rows)


if __name__ == "__main__":
    main()
