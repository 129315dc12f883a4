"""Block models on measured records, beside two peers: the free-run RMSE on their test parts."""

import argparse
import resource
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import scipy.io
from common import report, rmse, run_peer, timed

import jaxsysid as sid

BRANCH = sid.Cascade(sid.FIR(90), sid.Spline(30), sid.FIR(90))


class Task(NamedTuple):
    """A test record is simulated whole, so its earlier inputs are the scored part's history."""

    training: list
    tests: list
    scored: slice
    models: dict


def split(records, start, end, skip, models):
    training = [sid.Data(r.u[start:end], r.y[start:end], past=r.past) for r in records]
    return Task(training, records, slice(end + skip, None), models)


def rivals(taps, knots):
    return {
        "Wiener()": sid.Wiener(),
        "by hand": sid.Wiener(sid.FIR(taps), sid.Spline(knots)),
        "linear": sid.Linear(),
        "select": None,
    }


def heat(folder):
    return split([sid.read(folder / "heat_exchanger.csv", "q", "th")], 0, 3000, 0, rivals(80, 20))


def drives(folder):
    file = folder / "electric_drives.csv"
    records = [sid.read(file, f"u{i}", f"z{i}", past=0.0) for i in (11, 12)]
    return split(records, 0, 400, 10, rivals(80, 20))


def tanks(folder):
    first, second = (
        sid.read(folder / "cascaded_tanks.csv", f"u{k}", f"y{k}") for k in ("Est", "Val")
    )
    return Task([first], [second], slice(50, None), rivals(150, 20))


def circuit(folder, models=None):
    file = scipy.io.loadmat(folder / "wiener_hammerstein.mat")
    record = sid.Data(file["uBenchMark"][:184_000], 1e3 * file["yBenchMark"][:184_000])
    models = models or {"WienerHammerstein()": sid.WienerHammerstein()}
    return split([record], 5200, 105_200, 50, models)


def branches(folder):
    return circuit(folder, {"three branches": sid.Parallel(BRANCH, BRANCH, BRANCH)})


def errors(task, runs):
    pairs = zip(task.tests, runs, strict=True)
    return " / ".join(
        f"{rmse(np.array(run)[task.scored], r.y[task.scored]):.4f}" for r, run in pairs
    )


def ours(task, model):
    if model is None:
        selection, seconds = timed(sid.select, task.training, key=jax.random.key(0))
        estimate = selection.best
    else:
        estimate, seconds = timed(sid.fit, model, task.training, key=jax.random.key(0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    bands = [estimate.simulate(r.u, r.past, noise=True) for r in task.tests]
    inside = [
        ((b.lower <= r.y) & (r.y <= b.upper))[task.scored]
        for b, r in zip(bands, task.tests, strict=True)
    ]
    score = errors(task, [band.value for band in bands])
    return (
        str(estimate.model)[:50],
        score,
        f"{np.mean(inside):.1%}",
        f"{seconds:.0f}",
        f"{peak:.1f}",
    )


def peer_fit(task, python, script, **settings):
    """A peer's state starts at zero, so a record with an unknown past is taken from its start."""
    u0, y0 = (0, 0) if (first := task.training[0]).past is not None else (first.u[0], first.y[0])
    job = {
        "u": [(r.u - u0).tolist() for r in task.training],
        "y": [(r.y - y0).tolist() for r in task.training],
        "simulate": [(r.u - u0).tolist() for r in task.tests],
        "measured": [(r.y - y0)[: task.scored.start].tolist() for r in task.tests],
    }
    (fit,) = run_peer(python, [job | settings], script)
    return fit, [np.array(run) + y0 for run in fit["simulations"]]


def theirs(task, python, script, **settings):
    fit, runs = peer_fit(task, python, script, **settings)
    return fit["model"], errors(task, runs), "", f"{fit['seconds']:.0f}", ""


def main():
    tasks = {make.__name__: make for make in (heat, drives, tanks, circuit, branches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the records")
    parser.add_argument("--records", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--peer", help="a Python that has jax-sysid 1.1.0")
    parser.add_argument("--narx", help="a Python that has SysIdentPy")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rows = []
    for name in options.records:
        task = tasks[name](options.folder)
        for label, model in task.models.items():
            rows.append((name, label, *ours(task, model)))
            print(*rows[-1], flush=True)
        if options.peer and name != "branches":
            long = name == "circuit"
            for order, second in [(3, 3)] if long else [(3, 0), (5, 0)]:
                settings = {
                    "order": order,
                    "second": second,
                    "starts": 1 if long else 5,
                    "adam": 1000,
                }
                rows.append((name, "jax-sysid", *theirs(task, options.peer, "peer.py", **settings)))
        if options.narx and name != "branches":
            rows.append((name, "SysIdentPy", *theirs(task, options.narx, "narx.py")))
    header = "Record", "Fit", "Model", "Test RMSE", "Covered", "Seconds", "Peak so far, GB"
    report("real_" + "_".join(options.records), header, rows)


if __name__ == "__main__":
    main()
