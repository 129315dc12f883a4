"""Two small fits that the tests of results share. Run this to write a new format's files."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxsysid as sid
from jaxsysid._tools import replace

SAVED = Path(__file__).with_name("saved")
PLANT = sid.systems.plant("saturation", radius=(0.4, 0.5), seed=2)
NAMES = "<b>volts</b> $x_$", "=flow & <script>alert(1)</script>"


def record(seed, samples=400, noise=0.1, gain=1):
    data, past = PLANT.record(samples, noise, seed)
    u = 5 + gain * data.u
    return sid.Data(u, 20 + data.y, 0.1, names=NAMES, units={"time": "s"}), 5 + past[-20:]


def derivative(x, u, p):
    return {"level": (u - jnp.tanh(x["level"] * p["k"])) / p["time"]}


def tank(derivative=derivative, **changes):
    params = {"k": sid.Positive(1.0), "time": sid.Bounded(1.0, 0.1, 10), "x0": 0.1} | changes
    return sid.ODE(derivative, _level, params, _start, substeps=2, dt=0.1)


def _level(x, u, p):
    return x["level"]


def _start(p):
    return {"level": p["x0"]}


def filling(seed, x0=0.5):
    u, noise = np.random.default_rng(seed).normal(size=(2, 120))
    u = 0.5 * u[:12].repeat(10)
    return sid.Data(u, tank(k=2.0, time=0.7, x0=x0)(u) + 0.01 * noise, 0.1)


@functools.cache
def wiener():
    model = sid.Wiener(sid.FIR(12, delay=1), sid.Spline(16))
    return sid.fit(model, record(0)[0], key=jax.random.key(0))


@functools.cache
def grey():
    return sid.fit(tank(), filling(0), sid.IterativeLearning(sid.criteria.Squared()))


def blocks():
    """No fit: every other kind of block at random values, to pin what its coefficients mean."""
    kernels = [getattr(sid.kernels, name)() for name in ("TC", "DC", "StableSpline", "Resonant")]
    filters = sid.Rational(2, lags=16), *(sid.FIR(3, kernel=kernel) for kernel in kernels)
    curves = sid.Monotone(8), sid.GaussianProcess(8), sid.PiecewiseLinear(4), sid.Legendre(2)
    branches = sid.Parallel(*filters, *curves, sid.Offset())
    model = sid.Cascade(branches, noise=sid.noise.StudentT(order=2))
    draws = np.random.default_rng(0).normal(0.3, 0.1, (1, 8, model.size)).astype(np.float32)
    extents = np.tile([0.0, 10.0], (len(model.blocks), 1))
    return replace(
        wiener(), model=model.with_coefficients(draws[0, 0]), draws=draws, extents=extents
    )


def results(estimate):
    """What a user could ask of either."""
    u = estimate.data[0].u[::-1][:50]
    bands = [estimate.run(u, None, 0.9, noise).band for noise in (False, True)]
    if isinstance(estimate.model, sid.Cascade):
        bands += [estimate.impulse_response(0)]
    else:
        bands += estimate.parameters().values()
    return np.concatenate([np.ravel(part) for band in bands for part in band])


if __name__ == "__main__":
    import json

    from jaxsysid.io import saving, schema

    (folder := SAVED / str(saving.VERSION)).mkdir(parents=True)
    for fit in wiener, grey, blocks:
        sid.save(folder / f"{fit.__name__}.npz", fit())
        np.save(folder / f"{fit.__name__}-results.npy", results(fit()))
    fields = {name: " ".join(sorted(schema.fields(kind))) for name, kind in schema.TYPES.items()}
    (folder / "fields.json").write_text(json.dumps(fields, indent=1) + "\n")
