import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsysid import signals


@given(st.integers(3, 10), st.integers(0, 1000))
def test_a_whole_prbs_has_the_ideal_autocorrelation(order, seed):
    x = signals.prbs(2**order - 1, seed=seed)
    assert [x @ np.roll(x, k) for k in range(len(x))] == [len(x)] + [-1] * (len(x) - 1)


def test_a_prbs_holds_its_bits_between_two_levels():
    x = signals.prbs(1000, hold=5, low=2, high=3)
    assert set(x) == {2, 3} and not np.ptp(x.reshape(-1, 5), axis=1).any()
    assert not np.array_equal(x, signals.prbs(1000, 5, 2, 3, seed=1))


def test_a_multisine_is_flat_in_its_band_and_absent_elsewhere():
    x = signals.multisine(1000, (1, 5), dt=0.01, low=0, high=4)
    lines = np.abs(np.fft.rfft(x - 2))
    np.testing.assert_allclose(lines / lines[10], np.isin(np.arange(501), range(10, 51)), atol=1e-9)
    assert np.abs(x - 2).max() == pytest.approx(2) and 2 / x.std() < 2.7


def test_a_chirp_is_the_sine_of_a_parabola():
    t = np.arange(501) * 0.01
    expected = np.sin(2 * np.pi * (t + 9 * t**2 / 10))
    np.testing.assert_allclose(signals.chirp(501, (1, 10), dt=0.01), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: signals.chirp(100, (1, 10)), "0.5 / dt"),
        (lambda: signals.chirp(100, logarithmic=True), "above zero"),
        (lambda: signals.multisine(10, (0.01, 0.02)), "more samples"),
        (lambda: signals.prbs(100, low=1, high=0), "below high"),
        (lambda: signals.prbs(10**12), "samples must be"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
