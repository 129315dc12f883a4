"""Time and peak memory of each structure and method, from 200 samples to a million."""

import argparse
import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from common import report, timed
from stress import pendulum

import jaxsysid as sid

SEED = 31_000
MEMBERS = 64  # of a batch, which is timed on the shortest records
METHODS = {
    "default": lambda: None,
    "MAP": sid.MAP,
    "Variational": sid.Variational,
    "IterativeLearning": sid.IterativeLearning,
    "as published": sid.SAEM.as_published,
}
CASES = [
    *(("Wiener", "default", n) for n in (200, 1000, 10_000, 100_000, 1_000_000)),
    *(("Wiener", method, 10_000) for method in list(METHODS)[1:]),
    *(
        (kind, "default", n)
        for kind in ("Linear", "Hammerstein", "WienerHammerstein", "HammersteinWiener", "ODE")
        for n in (200, 100_000)
    ),
    *(("StateSpace", "default", n) for n in (200, 100_000, 1_000_000)),
]


def problem(kind, samples):
    """A model, and a maker of records."""
    if kind == "StateSpace":
        return sid.systems.loop(), lambda k: sid.systems.loop_record("t(2)", samples, seed=SEED + k)
    if kind == "ODE":

        def swinging(k):
            u, noise = np.random.default_rng(SEED + k).normal(size=(2, samples))
            return sid.Data(u, pendulum(9.0, 0.5, 1.0)(u) + 0.01 * noise, 0.1)

        return pendulum(6.0, 1.0, 0.7), swinging
    blocks = {"L": sid.FIR(100 if samples > 200 else 32), "S": sid.Spline(24)}
    model = getattr(sid, kind)(*(blocks[k] for k in sid.systems.STRUCTURES[kind]))
    return model, lambda k: sid.systems.chain(kind, SEED).record(samples, seed=SEED + k)[0]


def measure(kind, name, samples):
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    (model, record), method, key = problem(kind, samples), METHODS[name](), jax.random.key(0)
    data, batch = record(0), ""
    (_, cold), (estimate, warm) = (timed(sid.fit, model, data, method, key=key) for _ in "ab")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    (_, first), (band, again) = (timed(estimate.simulate, data.u[:100_000]) for _ in "ab")
    if samples == 200 and name == "default":
        members = list(map(record, range(MEMBERS)))
        times = [timed(sid.fit_many, model, members, method, key=key)[1] for _ in "ab"]
        batch = f"{1e3 * times[1] / MEMBERS:.2g}"
    cells = f"{cold:.0f}", f"{warm:.3g}", f"{peak:.1f}", f"{first:.1f}", f"{again:.2g}", batch
    fit = sid.fit_score(data.y[:100_000], band.value)
    return kind, name, f"{samples:,}", *cells, f"{fit:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=[kind for kind, *_ in CASES])
    rows, spawn = [], multiprocessing.get_context("spawn")
    for case in (case for case in CASES if case[0] in parser.parse_args().models):
        with ProcessPoolExecutor(1, spawn) as pool:  # so that each starts cold, with its own peak
            rows.append(pool.submit(measure, *case).result())
        print(*rows[-1], flush=True)
    header = "Model", "Method", "Samples", "First fit, s", "Again, s", "Peak, GB"
    report("table", (*header, "First band, s", "Again, s", "In a batch, ms", "Fit"), rows)


if __name__ == "__main__":
    main()
