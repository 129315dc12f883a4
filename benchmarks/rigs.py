"""Physical models of two measured rigs: the free-run RMSE on their test records."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.io
from common import report, rmse, timed, use_one_core

import jaxsysid as sid

LEAD = 50  # samples of a test record that set the state, and are not scored
LEVELS = np.linspace(3, 10, 41)


def tanks():
    """Two tanks that drain by Torricelli's law and overflow at 10, read by an uneven sensor."""

    def derivative(level, volts, p):
        drained = p["outlets"] * jnp.sqrt(jnp.maximum(level, 1e-6))
        spilled = jnp.maximum(level - 10, 0) / 2
        pumped = p["pump"] * jnp.maximum(volts - p["dead"], 0)
        received = p["areas"] * (drained[0] + p["caught"] * spilled[0])
        return jnp.array([pumped, received]) - drained - spilled

    def output(level, volts, p):
        error = jnp.interp(level[1], LEVELS, p["sensor"], left="extrapolate")
        return jnp.minimum(level[1] + error, 10)

    params = {
        "pump": sid.Positive(0.04),
        "dead": 0.0,
        "outlets": sid.Positive([0.05, 0.05]),
        "areas": sid.Positive(1.0),
        "caught": sid.Bounded(0.5, 0, 1),
        "sensor": sid.Curve(0.0, 6, len(LEVELS)),
        "x0": sid.Positive([5.0, 5.0]),
    }
    return sid.ODE(derivative, output, params, lambda p: p["x0"], substeps=4)


def duffing():
    """A mass on a spring that hardens, in volts."""

    def derivative(x, volts, p):
        spring = x[0] + p["square"] * x[0] ** 2 + p["cube"] * x[0] ** 3
        return p["frequency"] * jnp.array([x[1], p["gain"] * volts - p["damping"] * x[1] - spring])

    params = {
        "frequency": sid.Positive(400.0),
        "damping": sid.Positive(0.2),
        "gain": 1.0,
        "square": 0.0,
        "cube": 0.0,
        "offset": 0.0,
        "x0": [0.0, 0.0],
    }
    return sid.ODE(
        derivative,
        lambda x, u, p: x[0] + p["offset"],
        params,
        lambda p: p["x0"],
        hold="band-limited",
    )


def records(folder):
    """For each rig: its model, the unit of its score, the training record and the test ones."""
    file = folder / "cascaded_tanks.csv"
    water = [sid.read(file, f"u{part}", f"y{part}", dt=4.0) for part in ("Est", "Val")]
    box = scipy.io.loadmat(folder / "silverbox.mat")
    spans = (40650, 105712), (105712, 127400), (100, 40575), (100, 32100)
    volts = [sid.Data(box["V1"][0, a:b], box["V2"][0, a:b], 1 / 610.35) for a, b in spans]
    return {"tanks, V": (tanks(), 1, *water), "Silverbox, mV": (duffing(), 1000, *volts)}


def score(estimate, test):
    lead = sid.Data(test.u[:LEAD], test.y[:LEAD], test.dt)
    band = estimate.simulate(test.u, x0=lead, noise=True)
    covered = (band.lower <= test.y) & (test.y <= band.upper)
    return rmse(band.value[LEAD:], test.y[LEAD:]), covered[LEAD:].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds cascaded_tanks.csv and silverbox.mat")
    options = parser.parse_args()
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    methods = {"default": None, "least squares": sid.IterativeLearning(sid.criteria.Squared())}
    rows = []
    for name, (model, unit, training, *tests) in records(options.folder).items():
        for label, method in methods.items():
            _, cold = timed(sid.fit, model, training, method)
            estimate, warm = timed(sid.fit, model, training, method)
            errors, covered = zip(*(score(estimate, test) for test in tests), strict=True)
            rows.append(
                (
                    name,
                    label,
                    " / ".join(f"{unit * error:.3f}" for error in errors),
                    " / ".join(f"{share:.0%}" for share in covered),
                    f"{estimate.inflation**0.5:.1f}",
                    f"{cold:.0f}",
                    f"{warm:.2f}",
                )
            )
    header = "Test RMSE", "In the 95% band", "Intervals widened by", "First fit, s", "Compiled, s"
    report("rigs", ("Record", "Criterion", *header), rows)


if __name__ == "__main__":
    main()
