"""`Wiener()` with no settings, on simulated plants: the free-run fit to fresh, noise-free data."""

import argparse

import jax
import numpy as np
from common import report

import jaxsysid as sid
from jaxsysid.systems import NONLINEARITIES, plant


def trial(system, seed, missing=0.0, u_units=(0, 1), y_units=(0, 1)):
    """The fit, and the share of the true output inside the 95% band."""
    (data, _), (fresh, past) = system.record(seed=seed), system.record(noise=0, seed=seed + 10**6)
    gaps = np.where(np.random.default_rng(seed).random(len(data.y)) < missing, np.nan, 0)
    u, y = (np.polynomial.Polynomial(units) for units in (u_units, y_units))
    estimate = sid.fit(
        sid.Wiener(), sid.Data(u(data.u), y(data.y) + gaps), key=jax.random.key(seed)
    )
    band, truth = estimate.simulate(u(fresh.u), u(past)), y(fresh.y)
    return sid.fit_score(truth, band.value), np.mean((band.lower <= truth) & (truth <= band.upper))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=10, help="for each kind and each input")
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.float64)
    cases = list(enumerate([0.0, 0.9] * options.plants))

    def run(name="saturation", dead_time=0, **changes):
        return [trial(plant(name, colour, dead_time, seed=i), i, **changes) for i, colour in cases]

    results = {name: run(name) for name in NONLINEARITIES if name != "linear"}
    results["all of the above"] = np.concatenate(list(results.values()))
    results["saturation, dead time 50"] = run(dead_time=50)
    results["saturation, 30% missing"] = run(missing=0.3)
    results["saturation, u near 5e10, y near 3e-7"] = run(u_units=(5e10, 1e9), y_units=(3e-7, 1e-9))
    rows = []
    for name, trials in results.items():
        fits, covered = np.transpose(np.array(trials, float))
        rows.append((name, len(fits), np.median(fits), fits.min(), f"{covered.mean():.0%}"))
    report("plants", ("Plant", "Fits", "Median", "Worst", "Coverage"), rows)


if __name__ == "__main__":
    main()
