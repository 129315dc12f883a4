"""Random problems of every kind: do fits end, succeed, and tell the truth about it?"""

import argparse
import collections
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
from common import report

import jaxsysid as sid
from jaxsysid.fit import family
from jaxsysid.models import scales
from jaxsysid.systems import chains, feedback

LEAD, FRESH = 300, 1000
MARGIN = 0.1  # below the fit that starts at the truth, a fit is wrong
IDENTIFIABLE = 0.7  # the least score of that fit


def held(rng, n, levels, longest):
    return np.repeat(levels, rng.integers(1, longest + 1, n))[:n]


def sines(rng, n, lines):
    phases = 2 * np.pi * (np.outer(np.arange(n), lines) + rng.random(len(lines)))
    return np.sin(phases).sum(axis=1) * (2 / len(lines)) ** 0.5


INPUTS = {
    "white": lambda rng, n, lines: rng.normal(size=n),
    "coloured": lambda rng, n, lines: scipy.signal.lfilter([0.44], [1, -0.9], rng.normal(size=n)),
    "binary": lambda rng, n, lines: held(rng, n, rng.choice([-1.0, 1.0], n), 4),
    "steps": lambda rng, n, lines: held(rng, n, rng.uniform(-1.7, 1.7, n), 30),
    "sines": sines,
}
NOISES = {name: feedback.NOISES[name] for name in ("Gaussian", "Laplace", "bimodal", "uniform")} | {
    "t(3)": lambda rng, n: rng.standard_t(3, n) / 3**0.5,
    "AR(0.9)": lambda rng, n: INPUTS["coloured"](rng, n, None),
}
KINDS = [*chains.STRUCTURES, "StateSpace", "ODE"]


class Outcome(NamedTuple):
    seed: int
    kind: str
    input: str
    noise: str
    bits: int
    status: str
    score: float
    reference: float
    seconds: float

    @property
    def wrong(self):
        return self.status == "OK" and not self.score >= self.reference - MARGIN


def swing(x, u, p):
    return [x[1], p["gain"] * u - p["k"] * jnp.sin(x[0]) - p["c"] * x[1]]


def angle(x, u, p):
    return x[0]


def pendulum(k, c, gain):
    params = {"k": sid.Positive(k), "c": sid.Positive(c), "gain": gain}
    return sid.ODE(swing, angle, params, [0.0, 0.0], dt=0.1)


simulated = jax.jit(lambda model, u: model(u))


def grey_problem(kind, rng, inputs, noisy):
    """The model to fit, a maker of the same at the truth, the data, and a scorer."""
    if kind == "ODE":
        make, truth = pendulum, rng.uniform([2, 0.3, 0.3], [20, 1.5, 1])
    else:
        make, truth = (
            lambda *theta: sid.systems.loop(theta),
            rng.uniform([0.2, -0.6, 0.5], [0.6, -0.2, 2]),
        )
    u, fresh = inputs(FRESH), inputs(FRESH)
    y, clean = (np.asarray(simulated(make(*truth), x), float) for x in (u, fresh))
    n = rng.integers(260, 513)
    data = sid.Data(u[:n], noisy(y[:n]), 0.1)
    start = make(*truth * np.exp(rng.uniform(-1, 1, 3) * (1 if kind == "ODE" else 0.4)))
    return (
        start,
        lambda _: make(*truth),
        data,
        lambda e: sid.fit_score(clean, simulated(e.model, fresh)),
    )


def block_problem(kind, rng, inputs, noisy):
    """Half are short records with given sizes, and half are longer, with the sizes left open."""
    plant, short = chains.chain(kind, int(rng.integers(2**31))), rng.random() < 0.5
    n = rng.integers(200, 513) if short else rng.integers(600, 1025)
    sizes = {"L": sid.FIR(32), "S": sid.Spline(24)}
    model = getattr(sid, kind)(*(sizes[k] for k in chains.STRUCTURES[kind] if short))
    (u_unit, y_unit), (u_level, y_level) = 10 ** rng.uniform(-9, 9, 2), rng.normal(0, 20, 2)
    u, fresh = inputs(LEAD + n), inputs(LEAD + FRESH)
    y = noisy(plant(u)[LEAD:])
    y[rng.random(n) < rng.choice([0, 0, 0.3])] = np.nan
    logged, spread = u_unit * (u + u_level), np.nanstd(y)
    past = logged[:LEAD] if short else None
    data = sid.Data(logged[LEAD:], y_unit * (y + y_level * spread), past=past)

    def score(estimate):
        run = np.asarray(simulated(estimate.model, u_unit * (fresh + u_level)), float)
        return sid.fit_score(plant(fresh)[LEAD:], run[LEAD:] / y_unit - y_level * spread)

    return model, lambda fitted: at_truth(fitted, plant, u, logged, data), data, score


def at_truth(model, plant, u, logged, data):
    """The model's blocks, each set to pass on the plant's own signal, in the units of a fit."""
    known = np.isfinite(data.y)
    whole = logged[LEAD - min(model.memory, LEAD) :]
    whole = np.pad(whole, (model.memory + len(known) - len(whole), 0), "edge")
    model = scales.placed(model, whole, np.nan_to_num(data.y), known)
    true, x = u, logged
    for i, stage in enumerate(plant.stages):
        block, true = model.blocks[i], stage(true)
        target = (true - true[LEAD:].mean()) / true[LEAD:].std()
        if block.DYNAMIC:
            taps = stage(np.eye(1, block.size)[0])
            run = np.convolve(block.input_units.standardise(x), taps)[LEAD : len(x)]
            block = block.with_coefficients(jnp.asarray(taps / run.std()))
        else:
            block = block.following(x, np.arange(len(x)) >= LEAD, 0.0)
            design, bends = np.asarray(block.design(x[LEAD:])).T, np.diff(np.eye(block.size), 2, 0)
            wanted = np.pad(target[LEAD:], (0, len(bends)))
            found = np.linalg.lstsq(np.vstack([design, 0.05 * bends]), wanted)[0]
            block = block.with_coefficients(jnp.asarray(found))
        model, x = model.with_block(i, block), np.asarray(block(x))
    return model


def attempt(model, data, seed):
    try:
        return sid.fit(model, data, key=jax.random.key(seed)), "OK"
    except sid.FitError as error:
        return None, error.status.name


def trial(seed):
    rng = np.random.default_rng(seed)
    kind, drive, noise = (str(rng.choice(list(own))) for own in (KINDS, INPUTS, NOISES))
    lines, size = rng.uniform(0.002, 0.2, rng.integers(3, 30)), 10 ** rng.uniform(-2.5, -0.5)
    make = block_problem if kind in chains.STRUCTURES else grey_problem
    model, truthful, data, score = make(
        kind,
        rng,
        lambda n: INPUTS[drive](rng, n, lines),
        lambda y: y + size * y.std() * NOISES[noise](rng, len(y)),
    )
    start = time.perf_counter()
    estimate, status = attempt(model, data, seed)
    seconds, own = time.perf_counter() - start, float(score(estimate)) if estimate else -np.inf
    reference = 1.0
    if not own >= 1 - MARGIN:  # or no other fit could be that much better
        sized = estimate.model if estimate else family(model).sized(model, (data,))
        rival, _ = attempt(truthful(sized), data, seed)
        reference = float(score(rival)) if rival else -np.inf
    bits = 8 * jnp.result_type(float).itemsize
    return Outcome(seed, kind, drive, noise, bits, status, own, reference, seconds)


def rows(outcomes):
    groups = collections.defaultdict(list, All=outcomes)
    for field in "kind", "input", "bits":
        for outcome in sorted(outcomes, key=lambda o: str(getattr(o, field))):
            groups[str(getattr(outcome, field))].append(outcome)
    for name, own in groups.items():
        easy = [o for o in own if o.reference >= IDENTIFIABLE]
        succeeded = np.mean([o.status == "OK" and not o.wrong for o in easy])
        counts = sum(o.wrong for o in own), sum(o.status != "OK" for o in own)
        lost = sum(o.status == "OK" and not np.isfinite(o.score) for o in own)
        slowest = f"{max(o.seconds for o in own):.0f}"
        good = f"{np.mean([o.score >= 0.9 for o in own]):.0%}"
        yield name, len(own), good, len(easy), f"{succeeded:.1%}", *counts, lost, slowest


def run(seed):
    warnings.simplefilter("ignore")
    with jax.enable_x64(bool(seed % 2)):
        outcome = trial(seed)
    if outcome.wrong or outcome.status != "OK":
        print(outcome, flush=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=500_000)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.problems)
    # One process for each precision, so that no program is compiled twice.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        outcomes = [o for part in pool.map(run_all, (seeds[::2], seeds[1::2])) for o in part]
    header = "Problems", "Count", "Fit ≥ 0.9", "Identifiable", "Of those, succeeded"
    report(
        "stress", (*header, "Ok but wrong", "Failed", "Not finite", "Slowest, s"), rows(outcomes)
    )


def run_all(seeds):
    return list(map(run, seeds))


if __name__ == "__main__":
    main()
