"""Fits a second against the size of the batch, on whatever device JAX finds."""

import argparse

import jax
import numpy as np
from common import report, timed

import jaxsysid as sid

DEGREE = 5  # a batch shares one model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 32, 256])
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.float64)
    systems = [s for s in sid.systems.random_systems(1500, seed=2019) if len(s.theta) == DEGREE]
    rows = []
    for size in options.sizes:
        data = [systems[i % len(systems)].data for i in range(size)]
        _, cold = timed(sid.fit_many, systems[0].model, data, key=jax.random.key(0))
        batch, warm = timed(sid.fit_many, systems[0].model, data, key=jax.random.key(1))
        pairs = zip(systems, batch, strict=False)
        fits = [s.scores(e.model.blocks[0].taps, e.model.blocks[1])[0] for s, e in pairs]
        rows.append((size, f"{size / warm:.0f}", f"{cold:.1f}", np.median(fits), batch.ok.sum()))
    header = "Batch", "Fits a second", "First call, s", "Median FIT_g", "ok"
    report(f"batch_float{64 if options.float64 else 32}", header, rows)


if __name__ == "__main__":
    main()
