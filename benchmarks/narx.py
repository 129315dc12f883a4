"""Polynomial NARX fits by SysIdentPy. `common.run_peer` runs this in that package's environment.

Its lags, degree and number of terms are those with the best free run on the last quarter of the
training data. Each test run starts from the measured outputs just before its scored part.
"""

import itertools
import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

MOST_SAMPLES = 20_000  # its search holds every candidate term at every sample


def fitted(u, y, lags, degree, terms):
    basis, estimator = Polynomial(degree), LeastSquares(unbiased=False)
    model = FROLS(
        xlag=lags,
        ylag=lags,
        order_selection=False,
        n_terms=terms,
        estimator=estimator,
        basis_function=basis,
    )
    return model.fit(X=u[:, None], y=y[:, None])


def continued(model, u, known):
    """The outputs that are known, and then a free run."""
    start = len(known) - model.max_lag
    return np.append(known[:start], model.predict(X=u[start:, None], y=known[start:, None]))


def fit(job):
    began, scores = time.perf_counter(), {}
    u, y = (np.concatenate(job[name])[:MOST_SAMPLES] for name in "uy")
    u_scale, y_scale, cut = u.std(), y.std(), 3 * len(u) // 4
    u, y = u / u_scale, y / y_scale
    for settings in itertools.product((3, 6, 10), (1, 2, 3), (6, 12, 20, 40)):
        lags, degree, terms = settings
        if terms <= (2 * lags) ** degree / degree + 1 and (lags, degree) != (10, 3):
            run = continued(fitted(u[:cut], y[:cut], *settings), u, y[:cut])
            scores[settings] = np.nan_to_num(np.std(run[cut:] - y[cut:]), nan=np.inf)
    model = fitted(u, y, *(best := min(scores, key=scores.get)))
    seconds, pairs = time.perf_counter() - began, zip(job["simulate"], job["measured"], strict=True)
    runs = [continued(model, np.array(u) / u_scale, np.array(y) / y_scale) for u, y in pairs]
    return {
        "model": "{} lags, degree {}, {} terms".format(*best),
        "seconds": seconds,
        "simulations": [(y_scale * run).tolist() for run in runs],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # many candidates diverge
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps([fit(job) for job in pickle.loads(file.read_bytes())]))
