"""Grey-box fits against SciPy and optimistix, and the binned density against the exact sum."""

import functools

import jax
import numba_axons
import numpy as np
import optimistix
import oracle
from common import report, timed, use_one_core

import jaxsysid as sid

ROUNDS = 5
SQUARED = sid.IterativeLearning(sid.criteria.Squared())


def race(rivals):
    """Each one's first time, and the median of later ones. They take turns, as machines drift."""
    times = np.array([[timed(run)[1] for run in rivals.values()] for _ in range(ROUNDS + 1)])
    return dict(zip(rivals, zip(times[0], np.median(times[1:], axis=0), strict=True), strict=True))


def in_float32(function, *arguments):
    with jax.enable_x64(False):
        return function(*arguments)


@jax.jit
def by_optimistix(u, y):
    def one(record):
        solver = optimistix.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
        return optimistix.least_squares(errors, solver, np.array(oracle.START), record).value

    def errors(theta, record):
        return sid.systems.loop(theta)(record[0]) - record[1]

    return jax.lax.map(one, (u, y), batch_size=max(80_000 // u.shape[1], 1))


def fits(count, samples):
    model = sid.systems.loop(np.array(oracle.START))
    records = [sid.systems.loop_record(samples=samples, seed=200_000 + s) for s in range(count)]
    stacked = np.stack([d.u for d in records]), np.stack([d.y for d in records])
    many = sid.fit_many if count > 1 else lambda model, data, how: sid.fit(model, data[0], how)
    rivals = {
        "SciPy, linear": lambda: [oracle.least_squares(d) for d in records],
        "Squared": lambda: many(model, records, SQUARED),
        "Squared, float32": lambda: in_float32(many, model, records, SQUARED),
        "optimistix": lambda: by_optimistix(*stacked),
        "SciPy, Huber": lambda: [oracle.least_squares(d, "huber") for d in records],
        "default": lambda: many(model, records, None),
        "default, float32": lambda: in_float32(many, model, records, None),
    }
    yield from compared(rivals, count, f"{count} of {samples}")


def axons(count=512):
    model, rng = sid.systems.axons(0.0), np.random.default_rng(300_000)
    clean = np.asarray(sid.systems.axons(0.001)(250))
    records = [sid.Data(None, clean + rng.normal(size=250), 0.04) for _ in range(count)]
    rivals = {
        "SciPy, linear": lambda: [numba_axons.least_squares(d.y) for d in records],
        "Squared": lambda: sid.fit_many(model, records, SQUARED),
        "Squared, float32": lambda: in_float32(sid.fit_many, model, records, SQUARED),
    }
    yield from compared(rivals, count, f"{count} axons of 250")
    found = sid.fit_many(model, records, SQUARED).map(lambda e: e.model.values["g"])
    np.testing.assert_allclose(found, rivals["SciPy, linear"](), rtol=1e-3)


def compared(rivals, count, label):
    for name, (first, later) in race(rivals).items():
        if name.startswith("SciPy"):
            reference = later
        yield label, name, f"{1e3 * later / count:.2f}", f"{reference / later:.2f}", f"{first:.1f}"


def densities():
    rng = np.random.default_rng(0)
    for name, errors in {"Gaussian": rng.normal, "Cauchy": rng.standard_cauchy}.items():
        errors, rivals = jax.device_put(errors(size=10_000)), {}
        for exact in (False, True):
            potential = functools.partial(sid.information_potential, bandwidth=0.2, exact=exact)
            rivals[exact] = functools.partial(jax.jit(jax.value_and_grad(potential)), errors)
        (_, binned), (_, exact) = race(rivals).values()
        found, expected = (run()[1] for run in rivals.values())
        miss = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        yield (
            name,
            f"{miss:.1e}",
            f"{1e3 * binned:.2f}",
            f"{1e3 * exact:.0f}",
            f"{exact / binned:.0f}",
        )


def main():
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    rows = [row for shape in ((960, 1000), (1, 1000), (1, 100_000)) for row in fits(*shape)]
    rows += axons()
    report("grey_speed", ("Fits, samples", "Method", "ms a fit", "Speed", "First call, s"), rows)
    report(
        "density", ("Errors", "Gradient's error", "Binned, ms", "Exact, ms", "Ratio"), densities()
    )


if __name__ == "__main__":
    main()
