"""Random plants of each structure: how well it is fitted, and whether `select` names it."""

import argparse

import jax
import numpy as np
from common import report

import jaxsysid as sid


def trial(structure, seed, method, choose):
    """The free-run fit to fresh, noise-free data, its band's coverage, and the choice."""
    plant, key = sid.systems.chain(structure, seed), jax.random.key(seed)
    (data, _), (fresh, past) = plant.record(seed=seed), plant.record(noise=0, seed=seed + 10**6)
    estimate = sid.fit(getattr(sid, structure)(), data, method, key=key)
    band = estimate.simulate(fresh.u, past)
    covered = np.mean((band.lower <= fresh.y) & (fresh.y <= band.upper))
    named = choose and sid.select(data, key=key).winner == structure
    return sid.fit_score(fresh.y, band.value), covered, estimate.linearised, named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=40, help="of each structure")
    parser.add_argument("--seed", type=int, default=9000)
    parser.add_argument("--method", choices=["SAEM", "MAP", "Variational"], default="SAEM")
    parser.add_argument("--no-select", action="store_true")
    options = parser.parse_args()
    method, rows = getattr(sid, options.method)(), []
    for structure in sid.systems.STRUCTURES:
        seeds = range(options.seed, options.seed + options.plants)
        trials = [trial(structure, seed, method, not options.no_select) for seed in seeds]
        fits, covered, linearised, named = np.array(trials, float).T
        good, *shares = (f"{x.mean():.0%}" for x in (fits >= 0.9, covered, linearised, named))
        rows.append((structure, good, np.median(fits), fits.min(), *shares))
        print(*rows[-1], flush=True)
    header = "Structure", "Fit ≥ 0.9", "Median", "Worst", "Coverage", "Linearised"
    report(f"structures_{options.method}", (*header, "Named"), rows)


if __name__ == "__main__":
    main()
