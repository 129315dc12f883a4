"""Each structure and block, fitted to a plant of its kind, and `select` among them."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.signal

import jaxsysid as sid
from jaxsysid.fitting import ranking

TAPS = np.array([0.2, 0.8, 0.5, -0.2, -0.1, 0.05]) / np.sqrt(0.9825)
U, NOISE = np.random.default_rng(0).normal(size=(2, 2, 1200))


def filtered(taps, u):
    return scipy.signal.lfilter(taps, 1, u)


def covered(band, truth):
    return np.mean((band.lower <= truth) & (truth <= band.upper))


def test_the_manuals_example_selects_its_structure(example):
    names = example("docs/structures.md")
    assert names["choice"].winner == "Hammerstein" and names["choice"].table[0].score == 0
    assert str(names["choice"]).splitlines()[1].startswith("Hammerstein")


@pytest.mark.parametrize("by", ["evidence", "held-out"])
@pytest.mark.parametrize("structure", sid.systems.STRUCTURES)
def test_each_structure_is_named_and_fitted(structure, by, key):
    plant = sid.systems.chain(structure, seed=3)
    (data, _), (fresh, past) = plant.record(), plant.record(noise=0, seed=1)
    f, s = sid.FIR(40), sid.Spline(48)
    blocks = {"L": f, "S": s}
    candidates = {
        name: getattr(sid, name)(*map(blocks.get, kinds))
        for name, kinds in sid.systems.STRUCTURES.items()
    }
    choice = sid.select(data, candidates, key=key, by=by)
    band = choice.best.simulate(fresh.u, past)
    assert sid.fit_score(fresh.y, band.value) > 0.95 and covered(band, fresh.y) > 0.75
    assert choice.winner == structure
    if by == "evidence":
        for i, block in enumerate(choice.best.model.blocks if structure != "Linear" else []):
            if isinstance(block, sid.FIR):
                taps = choice.best.impulse_response(i).value
                assert (
                    np.linalg.norm(taps) == pytest.approx(1, abs=1e-4) and taps.max() > -taps.min()
                )
        plt.close(choice.best.plot())


def test_a_hammerstein_models_blocks_are_the_true_ones_in_the_users_units(key):
    def curve(u):
        return 300 - 4 * (u - 50) ** 2

    y = filtered(TAPS, curve(u := 50 + U[0]))
    model = sid.Hammerstein(sid.GaussianProcess(24), sid.FIR(8))
    estimate = sid.fit(model, sid.Data(u[9:], (y + 0.5 * NOISE[0])[9:]), key=key)
    np.testing.assert_allclose(estimate.impulse_response().value[:6], TAPS, atol=0.01)
    grid = np.linspace(48, 52, 30)
    band = estimate.nonlinearity(grid)
    np.testing.assert_allclose(band.value - band.value[15], curve(grid) - curve(grid)[15], atol=0.3)
    np.testing.assert_allclose(band.value, curve(grid), rtol=0.01)


def test_equal_branches_start_apart_and_find_different_filters(key):
    def plant(u):
        return np.tanh(2 * filtered(TAPS, u)) + 0.5 * filtered([0.6, -0.6, 0, 0.5], u) ** 2

    branch = sid.Wiener(sid.FIR(8), sid.Spline(16))
    estimate = sid.fit(
        sid.Parallel(branch, branch), sid.Data(U[0], plant(U[0]) + 0.05 * NOISE[0]), key=key
    )
    assert sid.fit_score(plant(U[1]), estimate.simulate(U[1], 0.0).value) > 0.95
    with pytest.raises(ValueError, match=r"one of \[0, 2\]"):
        estimate.impulse_response()


def test_several_inputs_and_outputs(key):
    first, second = filtered(TAPS, U[0]), filtered([0, 0, 0.5], U[1])
    clean = np.column_stack([np.tanh(first + second), 100 + (first - 2 * second) ** 2])
    u = U.T * [1, 1000] + [0, 5000]
    data = sid.Data(u, clean + 0.05 * NOISE.T, names=(("valve", "pump"), ("level", "heat")))
    estimate = sid.fit(sid.Wiener(sid.FIR(8), sid.Spline(16)), data, key=key)
    band = estimate.simulate(u, past=[[0, 5000]])
    assert band.value.shape == (1200, 2) and covered(band, clean) > 0.85
    assert all(sid.fit_score(a, b) > 0.98 for a, b in zip(clean.T, band.value.T, strict=True))
    valve, pump = (estimate.outputs[1].impulse_response(block).value for block in (0, 1))
    assert 1000 * pump[2] / valve[1] == pytest.approx(-1 / TAPS[1], rel=0.02)
    stepped = jax.lax.scan(estimate.model.step, estimate.model.initial_state(u[:1]), u)[1]
    np.testing.assert_allclose(stepped, estimate.model(u), atol=1e-3)
    assert "valve, pump → heat" in str(estimate)
    plt.close(estimate.plot())
    with pytest.raises(sid.FitError, match="input is constant"):
        sid.fit(sid.Wiener(), sid.Data(u * [1, 0], data.y), key=key)


def test_a_lightly_damped_plant_behind_a_falling_sensor(key):
    poles = 0.996 * np.exp([0.2j, -0.2j])
    w = scipy.signal.lfilter([0, 0.03], np.poly(poles).real, U.ravel())
    data = sid.Data(U.ravel(), -np.arcsinh(3 * w) + 0.05 * NOISE.ravel(), past=0.0)
    estimate = sid.fit(sid.Wiener(sid.Rational(2), sid.Monotone(24)), data, key=key)
    linear, sensor = estimate.model.blocks
    np.testing.assert_allclose(
        np.sort(np.roots(linear.polynomials()[1])), np.sort(poles), atol=1e-4
    )
    recovered = sensor.inverse(-np.arcsinh(3 * w))
    assert abs(np.corrcoef(recovered, w)[0, 1]) > 0.999
    assert estimate.warning is None
    assert (
        np.abs(estimate.nonlinearity(1.5 * sensor.inverse(np.array([-3.0, 3.0]))).value).max() < 6
    )


def test_the_resonant_kernel_finds_the_frequency_and_beats_a_rough_one():
    taps = 0.97 ** np.arange(100) * np.sin(2 * np.pi * 0.11 * np.arange(100))
    data = sid.Data(U[0, :300], (filtered(taps, U[0]) + 2 * NOISE[0])[:300], past=0.0)
    kernels = sid.kernels.Resonant(), sid.kernels.TC()
    resonant, rough = (
        sid.fit(sid.FIR(100, kernel=k), data, sid.MAP()).model.blocks[0] for k in kernels
    )
    assert resonant.prior.frequency == pytest.approx(0.11, abs=0.005)
    assert np.linalg.norm(resonant.taps - taps) < 0.6 * np.linalg.norm(rough.taps - taps)


def test_a_long_record_that_first_rests_is_searched_where_it_moves(key):
    u = np.concatenate([np.zeros(18_000), np.random.default_rng(1).normal(size=4000)])
    clean = np.abs(filtered(TAPS, u))
    y = clean + 0.1 * np.random.default_rng(2).normal(size=len(u))
    estimate = sid.fit(sid.Wiener(sid.FIR(8), sid.Spline(24)), sid.Data(u, y), key=key)
    assert sid.fit_score(clean, estimate.simulate(u).value) > 0.9


def test_mistakes_in_selecting_are_named(key):
    data = sid.Data(U[0], U[1])
    with pytest.raises(TypeError, match="after the data"):
        sid.select([sid.Wiener()], data, key=key)
    with pytest.raises(ValueError, match="held-out"):
        sid.select(data, key=key, by="aic")
    with pytest.raises(ValueError, match="ranked together"):
        sid.select(data, [sid.Linear(), sid.Linear(noise=sid.noise.Poisson())], key=key)
    with pytest.raises(TypeError, match="pass key"):
        sid.select(data)


def test_cross_validation_is_that_of_refitting_a_linear_model():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(100, 30)).cumsum(axis=0), rng.normal(size=100)

    def ridge(rows):
        return np.linalg.solve(design[rows].T @ design[rows] + np.eye(30), y[rows] @ design[rows])

    folds = np.arange(100) // 10
    expected = [(y - design @ ridge(folds != k))[folds == k] for k in range(10)]
    rows = np.linalg.solve(np.linalg.cholesky(design.T @ design + np.eye(30)), design.T)
    found = ranking._cross_validated(y - design @ ridge(folds >= 0), rows)
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=1e-6)
