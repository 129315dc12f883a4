"""The paper's two extensions: a parameter that drifts, and a coefficient along a rod."""

import jax
import jax.numpy as jnp
import numpy as np
from common import report, rmse

import jaxsysid as sid

RUNS = 40


def loop(gain):
    return sid.StateSpace(step, first, gain, [0, 0])


def step(x, u, gain):
    return [0.8 * x[0] + 0.5 * x[1], 0.6 * x[1] - 0.5 * jnp.tanh(x[0]) + gain * u]


def first(x, u, gain):
    return x[0]


def drift(rng):
    truth, records = 1 + 0.5 * np.sin(2 * np.pi * np.arange(1000) / 500), []
    for _ in range(RUNS):
        u = rng.uniform(-1, 1, 200).repeat(5)
        records.append(
            sid.Data(u, loop(1.0)(truth * u) + 0.2 * sid.systems.NOISES["Laplace"](rng, 1000))
        )
    law, rows = sid.IterativeLearning(sid.criteria.Squared(), 0.05), []
    for name, memory in {"with forgetting": (), "with none": (1.0, 1000)}.items():
        courses = [law.track(loop(1.0), data, *memory) for data in records]
        rows.append((f"Eq. 37 {name}", rmse(courses, truth), ""))
    batch = sid.fit_many(loop(sid.Varying(1.0)), records)
    rows.append(("Varying, by the default", *scores([e.parameters() for e in batch], truth)))
    report("drift", ("Method", "RMSE of the gain", "Coverage"), rows)


def rod(rng):
    truth, records = 1 + 0.5 * np.sin(np.linspace(0, 3, 21)), []
    for _ in range(RUNS):
        u = rng.normal(size=(20, 2)).repeat(20, axis=0)
        noise = 0.05 * rng.laplace(size=(400, 1)) + 0.01 * rng.standard_t(3, (400, 6))
        records.append(sid.Data(u, sid.systems.rod(truth)(u) + noise))
    rows = []
    for criterion in (sid.criteria.Entropy(), sid.criteria.Renyi(0.03), sid.criteria.Squared()):
        batch = sid.fit_many(sid.systems.rod(), records, sid.IterativeLearning(criterion))
        rows.append(
            (type(criterion).__name__, *scores([e.parameters()["k"] for e in batch], truth))
        )
    report("rod", ("Criterion", "RMSE of the conductivity", "Coverage"), rows)


def scores(bands, truth):
    value, lower, upper = np.stack(bands, axis=1)
    return rmse(value, truth), f"{np.mean((lower < truth) & (truth < upper)):.0%}"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    drift(np.random.default_rng(2020))
    rod(np.random.default_rng(2021))
