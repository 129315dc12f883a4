"""The paper's learning law and its extensions, against the same updates written out by hand."""

import jax
import numpy as np
import optax
import pytest
from scipy import signal

import jaxsysid as sid

RNG = np.random.default_rng(0)
U = RNG.normal(size=(100, 2))
Y = U @ [2.0, -1.0] + 0.1 * RNG.normal(size=100)
SQUARED = sid.criteria.Squared()
LINE = sid.StateSpace(lambda x, u, p: x, lambda x, u, p: p @ u, [0.5, 0.5], 0.0)


def gradient(theta):
    return -2 * U.T @ (Y - U @ theta) / len(Y)


def run(method, batches):
    state, step = method.init(LINE, sid.Data(U, Y)), jax.jit(sid.IterativeLearning.step)
    return [state := step(method, state, batch) for batch in batches]


def test_the_papers_rate_recovers_the_coupling_of_two_axons(float64, example):
    estimate = example("docs/entropy-methods.md")["est"]
    history, g = estimate.history, estimate.history.parameters["g"]
    assert g[0] == 0 and g[-1] == estimate.model.values["g"]
    assert float(g[-1]) == pytest.approx(0.001, rel=1e-6)
    assert history.accepted.all() and np.all(np.diff(history.criterion) < 0)
    np.testing.assert_allclose(history.criterion, np.mean(history.errors**2, axis=1))


MATRIX = np.array([[0.3, 0.1], [0.1, 0.2]])


@pytest.mark.parametrize(
    ("optimiser", "rate"),
    [
        (0.2, lambda d: 0.2),
        (MATRIX, lambda d: MATRIX),
        (lambda d: 0.3 / (d + 1), lambda d: 0.3 / (d + 1)),
        (optax.sgd(0.1), lambda d: 0.1),
    ],
)
def test_each_kind_of_rate_follows_equation_15(optimiser, rate):
    theta = np.array([0.5, 0.5])
    for d, state in enumerate(run(sid.IterativeLearning(SQUARED, optimiser), [None] * 4)):
        theta = theta - np.dot(rate(d), gradient(theta))
        np.testing.assert_allclose(state.model.values, theta, rtol=1e-5)
        np.testing.assert_allclose(state.errors, Y - U @ theta, atol=1e-5)


def test_a_law_that_stops_short_has_intervals_that_reach_the_minimum():
    band = sid.fit(LINE, sid.Data(U, Y), sid.IterativeLearning(SQUARED, 1e-3)).parameters()
    assert np.all(
        (abs(band.value - np.array([2, -1])) > 0.5)
        & (band.lower < np.array([2, -1]))
        & (band.upper > np.array([2, -1]))
    )


def test_the_acceptance_test_tames_a_rate_that_diverges():
    tested, untested = (
        run(sid.IterativeLearning(SQUARED, 5.0, test=t), [None] * 40) for t in (True, False)
    )
    assert not tested[0].walk.accepted and untested[5].criterion > 1e6
    np.testing.assert_allclose(tested[-1].model.values, np.linalg.lstsq(U, Y)[0], atol=1e-3)
    assert np.isfinite(untested[-1].model.values).all()


@pytest.mark.parametrize("optimiser", [optax.adam(optax.cosine_decay_schedule(0.3, 80)), None])
def test_each_iteration_may_bring_a_new_batch(optimiser):
    inputs = RNG.normal(size=(80, 100, 2))
    batches = [sid.Data(u, u @ [-1.0, 3.0] + 0.1 * RNG.standard_t(2, 100)) for u in inputs]
    last = run(sid.IterativeLearning(sid.criteria.Huber(), optimiser), batches)[-1]
    np.testing.assert_allclose(last.model.values, [-1, 3], atol=0.05)


def test_the_corrected_sign_lowers_the_entropy_and_the_printed_one_raises_it():
    y = U @ [2.0, -1.0] + 0.3 * sid.systems.NOISES["bimodal"](RNG, 100)

    def entropy(criterion):
        method = sid.IterativeLearning(criterion, 0.05)
        state, step = method.init(LINE, sid.Data(U, y)), jax.jit(sid.IterativeLearning.step)
        for _ in range(100):
            state = step(method, state)
        return sid.renyi_entropy(state.errors, 0.1)

    squares = sid.renyi_entropy(y - U @ np.linalg.lstsq(U, y)[0], 0.1)
    assert entropy(sid.criteria.Renyi(0.1)) < squares < entropy(sid.criteria.Renyi.as_printed(0.1))


def test_a_drifting_gain_is_tracked_and_is_fitted_better_still_by_a_spline():
    u, gain = RNG.normal(size=1000), 1 + 0.5 * np.sin(np.arange(1000) / 100)
    data = sid.Data(u, signal.lfilter([0, 1], [1, -0.7], gain * u) + 0.1 * RNG.normal(size=1000))

    def model(start):
        return sid.StateSpace(lambda x, u, p: 0.7 * x + p * u, lambda x, u, p: x, start, 0.0)

    tracked = sid.IterativeLearning(SQUARED, 0.1).track(model(0.5), data)
    band = sid.fit(model(sid.Varying(0.5)), data, sid.IterativeLearning(SQUARED)).parameters()
    assert np.std(band.value - gain) < 0.015 < np.std((tracked - gain)[50:]) < 0.05
    assert np.mean((band.lower < gain) & (gain < band.upper)) > 0.8
