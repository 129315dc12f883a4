"""Error and coverage on the feedback loop, under each noise, against estimators that know it."""

import argparse

import jax
import numpy as np
import oracle
from common import report
from scipy import signal

import jaxsysid as sid
from jaxsysid.systems.feedback import TRUTH

CRITERIA = {
    "Entropy, the default": sid.criteria.Entropy(),
    "Squared": sid.criteria.Squared(),
    "Huber": sid.criteria.Huber(),
    "Renyi(0.05)": sid.criteria.Renyi(0.05),
    "Renyi.as_printed(0.05)": sid.criteria.Renyi.as_printed(0.05),
}


def error(estimates):
    return float(np.sqrt(np.mean((np.asarray(estimates) - TRUTH) ** 2)))


def fitted(records, criterion=None, **options):
    """The error, and the coverage of the 95% intervals. A failed fit is counted where it ended."""
    batch = sid.fit_many(sid.systems.loop(), records, sid.IterativeLearning(criterion, **options))
    bands = (estimate.parameters()["theta"] for estimate in batch if estimate.ok)
    covered = sum(
        np.mean((band.lower < np.array(TRUTH)) & (np.array(TRUTH) < band.upper)) for band in bands
    )
    return error([estimate.model.values["theta"] for estimate in batch]), covered / len(batch)


def white(seeds):
    columns = []
    for noise in sid.systems.NOISES:
        records = [sid.systems.loop_record(noise, seed=seed) for seed in seeds]
        best = error([oracle.knowing(noise, data) for data in records])
        ours = [fitted(records, criterion) for criterion in CRITERIA.values()]
        theirs = [error([oracle.least_squares(d, loss) for d in records]) for loss in oracle.LOSSES]
        ratios = [f"{found / best:.2f}" for found in [pair[0] for pair in ours] + theirs]
        columns.append([*ratios, f"{ours[0][1]:.1%}"])
    names = [*CRITERIA, *(f"SciPy, {loss}" for loss in oracle.LOSSES), "Coverage of the default"]
    report("noises", ("Criterion", *sid.systems.NOISES), zip(names, *columns, strict=True))


def disturbed(seeds):
    rows = []
    for noise in ("Laplace", "t(2)", "outliers", "bimodal", "lognormal"):
        records = [sid.systems.loop_record(noise, process=0.4, size=0.1, seed=s) for s in seeds]
        (plain, _), (filtered, covered) = fitted(records), fitted(records, process_noise=True)
        rows.append((noise, plain, filtered, f"{plain / filtered:.1f}", f"{covered:.1%}"))
    header = "Noise", "Simulation's error", "Predictor's error", "Ratio", "Predictor's coverage"
    report("process_noise", header, rows)


def coloured(seeds):
    rows = []
    for pole in (0.3, 0.6, 0.9, 0.98):
        records = []
        for seed in seeds:
            clean = sid.systems.loop_record(size=0, seed=seed)
            shocks = np.random.default_rng([1, seed]).normal(0, 0.2 * (1 - pole**2) ** 0.5, 1300)
            noise = signal.lfilter([1], [1, -pole], shocks)[300:]
            records.append(sid.Data(clean.u, clean.y + noise))
        (ours, covered), (squared, _) = fitted(records), fitted(records, sid.criteria.Squared())
        rows.append((f"{pole:g}", f"{ours / squared:.2f}", f"{covered:.1%}"))
    report("coloured", ("The noise's pole", "Error over least squares'", "Coverage"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    jax.config.update("jax_enable_x64", True)
    seeds = range(100_000, 100_000 + parser.parse_args().runs)
    for table in (white, disturbed, coloured):
        table(seeds)


if __name__ == "__main__":
    main()
