"""Padding, segments and the compiler's options change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import jaxsysid as sid
from jaxsysid import _compiling
from jaxsysid._compiling import compiled
from jaxsysid.methods.problem import Problem
from jaxsysid.padding import rung
from jaxsysid.record import Record


@given(st.integers(1, 10**7))
def test_a_rung_holds_its_record_and_wastes_less_on_a_long_one(length):
    assert (
        length <= rung(length) == rung(rung(length)) <= length * (2 if length < 32_768 else 1.125)
    )


def test_twenty_lengths_share_two_compilations(key, compilations):
    model, plant = sid.Wiener(sid.FIR(4), sid.Legendre(2)), sid.systems.plant(radius=(0.2, 0.3))
    records = [plant.record(n)[0] for n in range(200, 1000, 40)]
    for data in records:
        assert len(sid.fit(model, data, sid.Variational(1)).weights[0]) == len(data.y)
    assert [event["fun_name"] for event in compilations].count("jit(_estimate)") == 2
    assert len(compilations) <= 4


@pytest.mark.parametrize("x64", [False, True])
def test_a_long_records_segments_add_up_to_numpys_whole(x64):
    """jax 0.10.2 miscompiles some products that feed a sum, past 32,768 rows."""
    rng, n = np.random.default_rng(0), 40_001
    (u, y), taps = rng.normal(size=(2, n)), np.array([0.9, -0.4, 0.2])
    y[rng.random(n) < 0.1], lags = np.nan, np.array([[1, 0], [1.25, -0.75]])
    design = scipy.linalg.toeplitz(u, np.zeros(3))
    w, known = design @ taps, ~np.isnan(y)
    rows = np.column_stack([design * (1 + 1.5 * w[:, None]), w, 1.5 * w**2 - 0.5])
    errors = y - w - 0.5 * (1.5 * w**2 - 0.5)
    both = np.where(known[:, None], np.column_stack([rows, errors]), 0)
    follows = (known & np.roll(known, 1) & (np.arange(n) > 0))[:, None]
    both = np.where(follows, 1.25 * both - 0.75 * np.roll(both, 1, axis=0), both)

    @compiled()
    def linearised(model, data):
        problem = Problem.of(model, Record((data,), model.memory))
        return problem.linearise(model), problem.energy(model)

    with jax.enable_x64(x64):
        curve = sid.Legendre(2, constant=False).with_coefficients(jnp.array([1, 0.5]))
        noise = sid._tools.replace(sid.noise.AR(1), predictors=lags)
        model = sid.Wiener(sid.FIR.from_taps(taps), curve, noise)
        line, energy = jax.device_get(linearised(model, sid.Data(u, y, past=0.0)))
    products, close = both.T @ both, {"rtol": 0, "atol": n * (1e-10 if x64 else 2e-4)}
    np.testing.assert_allclose(line.information, products[:5, :5], **close)
    np.testing.assert_allclose(line.gradient, products[5, :5], **close)
    np.testing.assert_allclose(energy, (products[5, 5] - known.sum()) / 2, **close)


@given(
    st.sampled_from([0.5, 0.9, 0.95, 0.999]), st.sampled_from([1e-20, 1, 1e20]), st.integers(0, 99)
)
def test_band_ends_are_numpys_quantiles(level, unit, seed):
    draws = unit * np.random.default_rng(seed).normal(size=(256, 5)).astype(np.float32)
    draws[7] *= np.float32(1e15) if level < 0.99 else 1
    band = around(np.median(draws, axis=0), draws, level)
    expected = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    np.testing.assert_allclose([band.lower, band.upper], expected, rtol=1e-4)


around = jax.jit(sid.Band.around)


@pytest.mark.skipif(not _compiling.MAPS.exists(), reason="only Linux limits a process's maps")
def test_old_programs_make_room_for_a_new_one(monkeypatch, compilations):
    monkeypatch.setattr(_compiling, "_JITTED", [])
    double = compiled()(lambda x: 2 * x)
    for most, again in (10**9, 0), (0, 1):
        double(np.ones(1))
        with monkeypatch.context() as patch:
            patch.setattr(_compiling, "MOST_MAPS", most)
            double(np.ones(2 + again))
        before = len(compilations)
        assert double(np.ones(1)).tolist() == [2] and len(compilations) == before + again


def test_a_long_convolution_joins_its_frames():
    taps, u = (np.random.default_rng(0).normal(size=n) for n in (100, 70_001))
    found = jax.jit(lambda u: sid.FIR.from_taps(taps, delay=2)(u, past=0.0))(u)
    np.testing.assert_allclose(found[2:], np.convolve(u, taps)[: len(u) - 2], atol=1e-4)
