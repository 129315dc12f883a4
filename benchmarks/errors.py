"""Wiener plants under correlated noise and gross outliers: accuracy, and the bands' coverage."""

import argparse

import jax
import numpy as np
import scipy.signal
from common import report

import jaxsysid as sid
from jaxsysid.systems import NONLINEARITIES, plant

SAMPLES, TAPS = 1000, 20  # the first of them are checked against their bands


def trial(seed, noise, pole, outliers):
    """The error of a free run on fresh data, relative to its spread, and two coverages."""
    rng, name = np.random.default_rng(seed), list(NONLINEARITIES)[seed % 6]
    system = plant(name, 0.9 * (seed // 6 % 2), radius=(0.7, 0.88), seed=seed)
    (clean, _), (fresh, past) = (system.record(SAMPLES, 0, seed + k) for k in (10**6, 2 * 10**6))
    errors = scipy.signal.lfilter([(1 - pole**2) ** 0.5], [1, -pole], rng.normal(size=2 * SAMPLES))
    gross = (rng.random(SAMPLES) < outliers) * rng.normal(0, 3, SAMPLES)
    data = sid.Data(clean.u, clean.y + clean.y.std() * (0.1 * errors[SAMPLES:] + gross))
    estimate = sid.fit(sid.Wiener(noise=noise), data, key=jax.random.key(seed))
    response, run = estimate.impulse_response(), estimate.simulate(fresh.u, past)
    taps = system.taps[: len(response.value)]
    taps = taps * np.sign(taps @ response.value) / np.linalg.norm(taps)
    return (
        1 - sid.fit_score(fresh.y, run.value),
        np.mean(((response.lower <= taps) & (taps <= response.upper))[:TAPS]),
        np.mean((run.lower <= fresh.y) & (fresh.y <= run.upper)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=60)
    parser.add_argument("--seed", type=int, default=7000)
    options = parser.parse_args()
    cases = [
        ("default", None, 0.0, 0.0),
        ("StudentT()", sid.noise.StudentT(), 0.0, 0.0),
        ("StudentT()", sid.noise.StudentT(), 0.0, 0.05),
        ("default", None, 0.9, 0.0),
        ("AR()", sid.noise.AR(), 0.9, 0.0),
        ("StudentT()", sid.noise.StudentT(), 0.9, 0.05),
        ("StudentT(order=4)", sid.noise.StudentT(order=4), 0.9, 0.05),
    ]
    rows, seeds = [], range(options.seed, options.seed + options.plants)
    for name, noise, pole, outliers in cases:
        error, *covered = np.array([trial(seed, noise, pole, outliers) for seed in seeds]).T
        if noise is None:
            clean = error
        ratio, shares = f"{np.median(error / clean):.2f}", (f"{c.mean():.0%}" for c in covered)
        rows.append(
            (
                pole,
                f"{outliers:.0%}",
                name,
                f"{np.median(error):.4f}",
                f"{error.max():.3f}",
                ratio,
                *shares,
            )
        )
    header = "Pole", "Outliers", "Noise model", "Error", "Worst", "Over the default's, clean"
    report("errors", (*header, "Taps covered", "Outputs covered"), rows)


if __name__ == "__main__":
    main()
