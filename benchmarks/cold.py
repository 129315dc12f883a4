"""Starting cold: a first fit beside jax-sysid's, the command line twice, and many lengths."""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np
import real
from common import command, fresh, report, timed

import jaxsysid as sid

ROUNDS = 3


def drives(folder):
    jax.config.update("jax_enable_x64", True)
    data, key = real.drives(folder).training, jax.random.key(0)
    return [timed(sid.fit, sid.Wiener(), data, key=key)[1] for _ in "ab"]


def peer(folder, python):
    settings = {"order": 3, "second": 0, "starts": 5, "adam": 1000}
    return real.peer_fit(real.drives(folder), python, "peer.py", **settings)[0]["seconds"]


def compilations(grey):
    """Of any program, however small, over twenty lengths."""
    lengths, events = np.random.default_rng(0).integers(300, 3000, 20), []
    record = sid.systems.plant().record
    records = [sid.systems.loop_record(samples=n) if grey else record(n)[0] for n in lengths]
    model = sid.systems.loop() if grey else sid.Wiener(sid.FIR(50), sid.Spline(24))
    key = jax.random.key(0)
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for data in records:
        sid.fit(model, data, key=key)
    return events.count("/jax/core/compile/backend_compile_duration")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the records")
    parser.add_argument("--peer", required=True, help="a Python that has jax-sysid 1.1.0")
    options = parser.parse_args()
    folder, rounds = options.folder, []
    for _ in range(ROUNDS):  # the rivals take turns
        rounds.append([*fresh(drives, folder), peer(folder, options.peer)])
    first, again, theirs = np.median(rounds, axis=0)
    pairs = [
        ("A first fit of the drives, and jax-sysid's five starts", first, theirs),
        ("The same once compiled", again, theirs),
    ]
    for name, columns in ("electric_drives", "-u u11 -y z11"), ("heat_exchanger", "-u q -y th"):
        with tempfile.TemporaryDirectory() as own:
            line = "fit", (folder / f"{name}.csv").resolve(), *columns.split()
            times = [command(own, *line) for _ in "ab"]
        pairs.append((f"A second jaxsysid fit of {name}.csv, and the first", *times[::-1]))
    rows = [(name, f"{a:.2f}", f"{b:.1f}", a / b) for name, a, b in pairs]
    report("cold", ("Seconds for", "This", "That", "Ratio"), rows)
    counts = [
        (name, fresh(compilations, name == "StateSpace")) for name in ("Wiener", "StateSpace")
    ]
    report("cold_lengths", ("Model", "Compilations for 20 lengths"), counts)


if __name__ == "__main__":
    main()
