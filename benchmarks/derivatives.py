"""Gradients through whole fits against central differences, along random directions."""

import jax
import numpy as np
from common import report

import jaxsysid as sid

RECORDS, STEP = 40, 1e-5
WIENER = sid.Wiener(sid.FIR(20), sid.Spline(16))


def plant_record(seed):
    name = list(sid.systems.NONLINEARITIES)[seed % 7]
    return sid.systems.plant(name, radius=(0.5, 0.7), seed=seed).record(400, seed=seed)[0]


def loop_record(seed):
    return sid.systems.loop_record(list(sid.systems.NOISES)[seed % 7], 400, seed=seed)


def by_map(data):
    return sid.fit(WIENER, data, sid.MAP()).model(data.u)[100]


def by_criterion(*arguments, **options):
    method = sid.IterativeLearning(*arguments, **options)
    return lambda data: sid.fit(sid.systems.loop(), data, method).model.values["theta"][0]


def spread(data):
    return sid.posterior(sid.systems.loop(), data).covariance()[0, 0]


def compare(function, record):
    value = jax.jit(lambda y, u: function(sid.Data(u, y)))
    slope, misses = jax.jit(jax.grad(value)), []
    for seed in range(5000, 5000 + RECORDS):
        data, along = record(seed), np.random.default_rng(seed).normal(size=400)
        up, down = (value(data.y + h * along, data.u) for h in (STEP, -STEP))
        gradient = slope(data.y, data.u)
        # The gradient's norm is the usual size of a slope along such a direction.
        misses.append(abs(gradient @ along - (up - down) / (2 * STEP)) / np.linalg.norm(gradient))
    return (f"{q:.0e}" for q in np.quantile(misses, [0.5, 0.9, 1]))


def main():
    jax.config.update("jax_enable_x64", True)
    cases = {
        "MAP, a prediction": (by_map, plant_record),
        "Entropy, a parameter": (by_criterion(), loop_record),
        "The same, tolerance=1e-12": (by_criterion(tolerance=1e-12), loop_record),
        "Squared, a parameter": (by_criterion(sid.criteria.Squared()), loop_record),
        "A posterior variance": (spread, loop_record),
    }
    header = "Of", "Median error", "90th percentile", "Worst"
    report("derivatives", header, [(name, *compare(*case)) for name, case in cases.items()])


if __name__ == "__main__":
    main()
