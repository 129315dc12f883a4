"""`Wiener()` with no settings, on measured records: the free-run RMSE on their test parts."""

import argparse
from pathlib import Path

import jax
from common import report, rmse, run_peer, timed, use_one_core

import jaxsysid as sid


def ours(records, split, skip):
    """Each record is simulated whole, so its training inputs are the test part's history."""
    training = [sid.Data(r.u[:split], r.y[:split], past=r.past) for r in records]
    _, cold = timed(sid.fit, sid.Wiener(), training, key=jax.random.key(0))
    estimate, warm = timed(sid.fit, sid.Wiener(), training, key=jax.random.key(0))
    runs = [estimate.simulate(r.u, r.past).value for r in records]
    return estimate.model, errors(records, runs, split + skip), f"{cold:.1f}", f"{warm:.2f}"


def theirs(records, split, skip, python, order):
    # Its state starts at zero, so a record with an unknown past is taken from its first values.
    levels = [(0, 0) if r.past is not None else (r.u[0], r.y[0]) for r in records]
    inputs = [(r.u - u).tolist() for r, (u, _) in zip(records, levels, strict=True)]
    outputs = [(r.y - y)[:split].tolist() for r, (_, y) in zip(records, levels, strict=True)]
    job = {"u": [u[:split] for u in inputs], "y": outputs, "simulate": inputs}
    (fit,) = run_peer(python, [job | {"order": order, "starts": 5, "adam": 1000}])
    runs = [[v + y for v in run] for run, (_, y) in zip(fit["simulations"], levels, strict=True)]
    return (
        f"jax-sysid, order {order}",
        errors(records, runs, split + skip),
        f"{fit['seconds']:.1f}",
        "",
    )


def errors(records, runs, start):
    pairs = zip(records, runs, strict=True)
    return " / ".join(f"{rmse(run[start:], record.y[start:]):.4f}" for record, run in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds heat_exchanger.csv and electric_drives.csv"
    )
    parser.add_argument("--peer", help="a Python that has jax-sysid 1.1.0")
    options = parser.parse_args()
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    heat, drives = options.folder / "heat_exchanger.csv", options.folder / "electric_drives.csv"
    sets = {
        "heat exchanger": ([sid.read(heat, "q", "th")], 3000, 0),
        "electric drives": (
            [sid.read(drives, f"u{i}", f"z{i}", past=0.0) for i in (11, 12)],
            400,
            10,
        ),
    }
    rows = []
    for name, task in sets.items():
        rows.append((name, *ours(*task)))
        rows += [(name, *theirs(*task, options.peer, order)) for order in (3, 5) if options.peer]
    report("real", ("Record", "Model", "Test RMSE", "First fit, s", "Compiled, s"), rows)


if __name__ == "__main__":
    main()
