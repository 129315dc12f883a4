"""`Wiener()` with no settings, against the better of a linear fit and one sized by hand."""

import jax
import numpy as np
from common import report, rmse

import jaxsysid as sid

PLANTS = 6
KINDS = {  # the nonlinearity, the range of the resonance's radius, samples, and the taps it needs
    "Saturating": ("saturation", (0.7, 0.9), 1000, 60),
    "Linear": ("linear", (0.7, 0.9), 1000, 60),
    "Lightly damped, saturating": ("saturation", (0.975, 0.985), 3000, 300),
    "Lightly damped, linear": ("linear", (0.975, 0.985), 3000, 300),
}


def trial(name, radius, samples, taps, seed):
    """The ratio of test errors: against new measurements, and against the noise-free output."""
    plant = sid.systems.plant(name, 0.9 * (seed % 2), radius=radius, seed=seed)
    (data, _), (test, past) = (plant.record(samples, seed=seed + k) for k in (0, 10**6))
    clean = plant.record(samples, noise=0, seed=seed + 10**6)[0].y
    models = sid.Wiener(), sid.Linear(sid.FIR(taps)), sid.Wiener(sid.FIR(taps), sid.Spline(20))
    runs = [sid.fit(m, data, key=jax.random.key(seed)).simulate(test.u, past).value for m in models]
    errors = np.array([[rmse(run, truth) for truth in (test.y, clean)] for run in runs])
    return errors[0] / errors[1:].min(axis=0)


def main():
    rows = []
    for label, kind in KINDS.items():
        ratios = np.array([trial(*kind, seed) for seed in range(8000, 8000 + PLANTS)])
        rows.append(
            (label, *(float(f(column)) for column in ratios.T for f in (np.median, np.max)))
        )
    report("unaided", ("Plant", "Measured: median", "Worst", "Noise-free: median", "Worst"), rows)


if __name__ == "__main__":
    main()
