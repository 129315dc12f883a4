"""Time and peak memory of each structure, method and interface, from 200 samples to a million."""

import argparse
import resource
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
from common import command, fresh, report, timed
from stress import pendulum

import jaxsysid as sid

SEED = 31_000
MEMBERS = 64  # of a batch, which is timed on the shortest records
SHORT, LONG, VAST = 200, 100_000, 1_000_000
METHODS = {
    "default": lambda: None,
    "MAP": sid.MAP,
    "Variational": sid.Variational,
    "IterativeLearning": sid.IterativeLearning,
    "as published": sid.SAEM.as_published,
    "MCEM": sid.MCEM,
    "Squared": lambda: sid.IterativeLearning(sid.criteria.Squared()),
    "process noise": lambda: sid.IterativeLearning(process_noise=True),
}
CASES = [
    *(("Wiener", "default", n) for n in (SHORT, 1000, 10_000, LONG, VAST)),
    *(
        ("Wiener", m, n)
        for m in ("MAP", "Variational", "IterativeLearning")
        for n in (SHORT, 10_000)
    ),
    ("Wiener", "as published", 10_000),
    ("Wiener", "MCEM", 1000),
    *((kind, "default", n) for kind in ("Linear", "Hammerstein") for n in (SHORT, VAST)),
    *(
        (kind, "default", n)
        for kind in ("WienerHammerstein", "HammersteinWiener", "Parallel", "ODE")
        for n in (SHORT, LONG)
    ),
    *(("StateSpace", "default", n) for n in (SHORT, LONG, VAST)),
    *(("StateSpace", method, 10_000) for method in ("Squared", "process noise")),
]


def problem(kind, samples):
    """A model, and a maker of records with the inputs before them."""
    if kind == "StateSpace":
        return sid.systems.loop(), lambda k: (
            sid.systems.loop_record("t(2)", samples, seed=k),
            None,
        )
    if kind == "ODE":

        def swinging(seed):
            u, noise = np.random.default_rng(seed).normal(size=(2, samples))
            return sid.Data(u, pendulum(9.0, 0.5, 1.0)(u) + 0.01 * noise, 0.1), None

        return pendulum(6.0, 1.0, 0.7), swinging
    blocks = {"L": sid.FIR(100 if samples > SHORT else 32), "S": sid.Spline(24)}
    if kind == "Parallel":
        a, b = (sid.systems.chain("Wiener", SEED + k) for k in range(2))
        plant = sid.systems.Chain((lambda u: a(u) + b(u),), ())
        model = sid.Parallel(*[sid.Wiener(*blocks.values())] * 2)
    else:
        plant = sid.systems.chain(kind, SEED)
        model = getattr(sid, kind)(*(blocks[k] for k in sid.systems.STRUCTURES[kind]))
    return model, lambda seed: plant.record(samples, seed=seed)


def measure(kind, name, samples):
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    (model, record), method, key = problem(kind, samples), METHODS[name](), jax.random.key(0)
    (data, past), batch = record(SEED), ""
    (_, cold), (estimate, warm) = (timed(sid.fit, model, data, method, key=key) for _ in "ab")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    (_, first), (band, again) = (timed(estimate.simulate, data.u[:LONG], past) for _ in "ab")
    if samples == SHORT:
        members = [record(SEED + k)[0] for k in range(MEMBERS)]
        times = [timed(sid.fit_many, model, members, method, key=key)[1] for _ in "ab"]
        batch = f"{1e3 * times[1] / MEMBERS:.3g}"
    cells = f"{cold:.0f}", f"{warm:.3g}", f"{peak:.1f}", f"{first:.1f}", f"{again:.2g}", batch
    fit = sid.fit_score(data.y[:LONG], band.value)
    return kind, name, f"{samples:,}", *cells, f"{fit:.2f}"


def commands(samples):
    data, _ = problem("Wiener", samples)[1](SEED)
    with tempfile.TemporaryDirectory() as folder:
        table = np.column_stack([np.arange(samples) / 50, data.u, data.y])
        np.savetxt(Path(folder) / "rig.csv", table, "%.8g", ",", header="time,u,y", comments="")
        lines = ["fit rig.csv -u u -y y", "simulate rig-fit.npz rig.csv --save run.csv"]
        times = [command(folder, *line.split()) for line in lines for _ in "ab"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    return f"{samples:,}", *(f"{figure:.1f}" for figure in (*times, peak))


def rows(function, cases):
    for case in cases:
        print(*(row := fresh(function, *case)), flush=True)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="models, or commands")
    only = parser.parse_args().only
    if cases := [case for case in CASES if not only or case[0] in only]:
        header = "Model", "Method", "Samples", "First fit, s", "Again, s", "Peak, GB"
        header += "First band, s", "Again, s", "In a batch, ms", "Fit"
        report("table", header, rows(measure, cases))
    if not only or "commands" in only:
        header = "Rows", "First fit, s", "Again, s", "First simulate, s", "Again, s", "Peak, GB"
        report("table_commands", header, rows(commands, [(SHORT,), (10_000,), (VAST,)]))


if __name__ == "__main__":
    main()
