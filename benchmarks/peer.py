"""Wiener fits by jax-sysid 1.1.0. `common.run_peer` runs this in that package's environment.

A job is a dict of plain lists. With a `degree` it fits the paper's Legendre basis; otherwise a
network with one hidden layer, which a `second` filter of that order may follow.
The best of several starts on the training data is kept.
"""

import pickle
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

jax.config.update("jax_enable_x64", True)
HIDDEN = 8


def polynomial(w, theta):
    terms = [jnp.ones_like(w), w]
    for k in range(1, len(theta)):
        terms.append(((2 * k + 1) * w * terms[k] - k * terms[k - 1]) / (k + 1))
    return sum(c * term for c, term in zip(theta, terms[1:], strict=True))


def network(w, inner, bias, outer, offset):
    return jnp.tanh(w[..., None] * inner + bias) @ outer + offset


def fit(job):
    order, degree, second = job["order"], job.get("degree"), job.get("second", 0)
    static = polynomial if degree else network
    inputs, outputs = ([np.array(x)[:, None] for x in job[name]] for name in "uy")
    # Levels are kept, so that a record from rest starts at the zero state.
    u_scale, y_scale = 1 if degree else np.std(inputs), np.std(outputs)
    inputs, outputs = [u / u_scale for u in inputs], [y / y_scale for y in outputs]

    def inner(x, p):
        return static(p[2] @ x[:order], *p[3 : len(p) - 3 * bool(second)])

    def advance(x, u, p):
        first = p[0] @ x[:order] + p[1] @ u
        return jnp.append(first, p[-3] @ x[order:] + p[-2] @ inner(x, p)) if second else first

    def output(x, u, p):
        return p[-1] @ jnp.append(x[order:], inner(x, p)) if second else inner(x, p)

    model = Model(order + second, 1, 1, state_fcn=jax.jit(advance), output_fcn=jax.jit(output))

    def simulate(u):
        return np.array(model.predict(np.zeros(order + second), u)[0])

    start, fits = time.perf_counter(), []
    for seed in range(job["starts"]):
        normal = np.random.default_rng(seed).normal
        linear = [0.5 * np.eye(order), normal(0, 0.3, (order, 1)), normal(0, 0.3, (1, order))]
        rest = [np.eye(degree)[0]] if degree else [*normal(0, 1, (3, HIDDEN)), np.zeros(1)]
        if second:
            rest += [
                0.5 * np.eye(second),
                normal(0, 0.3, (second, 1)),
                normal(0, 0.3, (1, second + 1)),
            ]
        model.init(params=linear + rest)
        model.loss(rho_x0=1e-4, rho_th=1e-5, train_x0=False)
        model.optimization(adam_epochs=job["adam"], lbfgs_epochs=1000, iprint=-1)
        model.fit(outputs, inputs) if len(inputs) > 1 else model.fit(outputs[0], inputs[0])
        error = sum(np.sum((simulate(u) - y) ** 2) for u, y in zip(inputs, outputs, strict=True))
        fits.append((np.nan_to_num(error, nan=np.inf), model.params))
    seconds = time.perf_counter() - start
    model.params = min(fits, key=lambda pair: pair[0])[1]
    a, b, c, *rest = map(np.array, model.params)
    return {
        "model": f"order {order}" + f", then {second}" * bool(second),
        "seconds": seconds,
        "taps": [0.0] + [(c @ np.linalg.matrix_power(a, k) @ b).item() for k in range(50)],
        "theta": (y_scale * rest[0]).tolist(),
        "simulations": [
            (y_scale * simulate(np.array(u)[:, None] / u_scale)).ravel().tolist()
            for u in job.get("simulate", [])
        ],
    }


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps([fit(job) for job in pickle.loads(file.read_bytes())]))
