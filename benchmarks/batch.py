"""Fits a second against the size of the batch, on whatever device JAX finds."""

import argparse
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from common import report, timed

import jaxsysid as sid

DEGREE = 5  # a batch shares one model
SYSTEMS = [s for s in sid.systems.random_systems(1500, seed=2019) if len(s.theta) == DEGREE]
LOOPS = [sid.systems.loop_record("Laplace", seed=300_000 + s) for s in range(len(SYSTEMS))]


def wiener_accuracy(estimates):
    pairs = zip(SYSTEMS, estimates, strict=False)
    fits = [s.scores(e.model.blocks[0].taps, e.model.blocks[1])[0] for s, e in pairs]
    return f"FIT_g {np.median(fits):.3f}"


def loop_accuracy(estimates):
    found = np.array([e.model.values["theta"] for e in estimates[: len(LOOPS)]])
    return f"error {np.sqrt(np.mean((found - sid.systems.feedback.TRUTH) ** 2)):.4f}"


METHODS = {
    "SAEM": (lambda: SYSTEMS[0].model, [s.data for s in SYSTEMS], wiener_accuracy),
    "entropy": (sid.systems.loop, LOOPS, loop_accuracy),
}


def run(method, bits, size):
    model, records, _ = METHODS[method]
    data = list(itertools.islice(itertools.cycle(records), size))
    with jax.enable_x64(bits == 64):
        return timed(sid.fit_many, model(), data, key=jax.random.key(0), progress=False)


def row(method, bits, sizes):
    rates = []
    for size in sizes:
        times = []
        while len(times) < 5 and sum(times) < 4:
            estimates, seconds = run(method, bits, size)
            times.append(seconds)
        rates.append(f"{size / np.median(times):,.0f}")
        print(method, bits, size, rates[-1], flush=True)
    with jax.enable_x64(bits == 64):
        return method, bits, *rates, METHODS[method][2](estimates), np.sum(~estimates.ok)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 32, 1024, 16_384])
    parser.add_argument("--bits", type=int, nargs="+", default=[32, 64], choices=[32, 64])
    options = parser.parse_args()
    cases = list(itertools.product(METHODS, options.bits))
    with ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as pool:  # compile them side by side
        list(pool.map(lambda job: run(*job[0], job[1])[1], itertools.product(cases, options.sizes)))
    header = "Method", "Bits", *(f"{size:,}" for size in options.sizes), "Accuracy", "Failed"
    report("batch", header, [row(*case, options.sizes) for case in cases])


if __name__ == "__main__":
    main()
