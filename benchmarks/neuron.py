"""Spike counts from a neuron's input current: held-out likelihood, beside a Poisson GLM."""

import argparse
from pathlib import Path

import jax
import numpy as np
import scipy.linalg
import scipy.stats
from common import report, timed
from igor2 import binarywave
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV

import jaxsysid as sid

BIN, LAGS = 20, 50  # samples of 0.1 ms, and bins
SPLIT = 140_000 // BIN


def glm(u, counts):
    """With its ridge chosen by cross-validation."""
    design = scipy.linalg.toeplitz(u, np.full(LAGS, u[0]))
    search = GridSearchCV(
        PoissonRegressor(solver="newton-cholesky"),
        {"alpha": np.logspace(-6, 0, 19)},
        scoring="neg_mean_poisson_deviance",
    )
    return search.fit(design[:SPLIT], counts[:SPLIT]).predict(design)


def ours(structure, u, counts):
    model = structure(sid.FIR(LAGS), noise=sid.noise.Poisson())
    return (
        sid.fit(model, sid.Data(u[:SPLIT], counts[:SPLIT]), key=jax.random.key(0)).simulate(u).value
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds neuron_current.ibw and neuron_voltage.ibw")
    files = (parser.parse_args().folder / f"neuron_{name}.ibw" for name in ("current", "voltage"))
    current, voltage = (binarywave.load(file)["wave"]["wData"].astype(float) for file in files)
    counts = (np.diff(voltage > 0, prepend=False) & (voltage > 0)).reshape(-1, BIN).sum(axis=1)
    u = scipy.stats.zscore(current.reshape(-1, BIN).mean(axis=1))
    fits = {
        "Wiener, Poisson": lambda: ours(sid.Wiener, u, counts),
        "Linear, Poisson": lambda: ours(sid.Linear, u, counts),
        "scikit-learn's GLM": lambda: glm(u, counts),
    }
    rows, held_out = [], counts[SPLIT:]
    constant = scipy.stats.poisson.logpmf(held_out, counts[:SPLIT].mean()).sum()
    for name, fit in fits.items():
        rate, seconds = timed(fit)
        likelihood = scipy.stats.poisson.logpmf(held_out, np.array(rate[SPLIT:], float)).sum()
        bits = (likelihood - constant) / held_out.sum() / np.log(2)
        rows.append((name, f"{likelihood:.1f}", f"{bits:.2f}", f"{seconds:.0f}"))
    report("neuron", ("Model", "Held-out log likelihood", "Bits a spike", "Seconds"), rows)


if __name__ == "__main__":
    main()
