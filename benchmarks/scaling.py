"""What a second core gains, and the memory of 100,000 small fits. It needs Linux."""

import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from common import report, timed

import jaxsysid as sid

ROUNDS = 5


def job(name, count, samples):
    if name == "entropy":
        records = [sid.systems.loop_record("Laplace", samples, seed=s) for s in range(count)]
        return sid.systems.loop(), records
    rng, small = np.random.default_rng(0), samples < 500
    taps, records = 0.5 ** np.arange(5), []
    for _ in range(count):
        u = rng.normal(size=samples)
        y = np.tanh(np.convolve(u, taps)[:samples]) + 0.1 * rng.normal(size=samples)
        records.append(sid.Data(u, y, past=0.0))
    return sid.Wiener(sid.FIR(6 if small else 50), sid.Legendre(3 if small else 5)), records


def fit(*arguments):
    """Seconds, failures, and the process's peak memory in GB."""
    estimates, seconds = timed(sid.fit_many, *job(*arguments), key=jax.random.key(0))
    return seconds, np.sum(~estimates.ok), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def process(cores):
    """A fresh one that has seen only so many cores since it started."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:cores])
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()
    os.sched_setaffinity(0, every)
    return pool


def main():
    rows = []
    for name, count, samples in ("SAEM", 1000, 500), ("entropy", 2000, 1000):
        with process(1) as one, process(2) as two:  # they take turns, as machines drift
            times = [
                [pool.submit(fit, name, count, samples).result()[0] for pool in (one, two)]
                for _ in range(ROUNDS + 1)
            ]
        slow, fast = np.median(times[1:], axis=0)
        rows.append((name, f"{count / slow:.0f}", f"{count / fast:.0f}", f"{slow / fast:.2f}"))
    report("cores", ("Method", "One core, fits a second", "Two", "Ratio"), rows)
    rows = []
    for name in "SAEM", "entropy":
        with process(2) as pool:
            seconds, failed, peak = pool.submit(fit, name, 100_000, 100).result()
        rows.append((name, f"{seconds:.0f}", failed, f"{peak:.2f}"))
    report("memory", ("Method", "Seconds for 100,000", "Failed", "Peak, GB"), rows)


if __name__ == "__main__":
    main()
