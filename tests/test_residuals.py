import numpy as np
import pytest
import scipy.signal
import scipy.stats

from jaxsysid.residuals import tested as judged


def coloured(x, pole):
    return scipy.signal.lfilter([1], [1, -pole], x)


def test_whiteness_is_ljung_and_boxs_test():
    e = coloured(np.random.default_rng(0).normal(size=300), 0.15)
    c = e - e.mean()
    q = 300 * 302 * sum((c[k:] @ c[:-k] / (c @ c)) ** 2 / (300 - k) for k in range(1, 21))
    assert judged(e, np.zeros((0, 300))) == (pytest.approx(scipy.stats.chi2.sf(q, 20)), None)


@pytest.mark.parametrize(("pole", "missing"), [(0, 0), (0, 0.3), (0.9, 0)])
def test_false_alarms_are_as_rare_as_stated(pole, missing):
    rng, found = np.random.default_rng(1), []
    for e, u in rng.normal(size=(400, 2, 500)):
        e = np.where(rng.random(500) < missing, np.nan, coloured(e, pole))
        found.append(judged(e, coloured(u, 0.9)[None]))
    white, unrelated = np.mean(np.array(found) < 0.05, axis=0)
    assert unrelated < 0.08 and (white == 1 if pole else 0.02 < white < 0.09)


def test_a_missed_lag_of_one_input_is_found():
    e, *u = np.random.default_rng(2).normal(size=(3, 500))
    assert judged(e + 0.3 * np.roll(u[1], 30), np.array(u)).unrelated < 0.001


def test_a_slowly_logged_output_is_tested_on_its_own_samples():
    errors = np.where(np.arange(2500) % 25, np.nan, np.sin(np.arange(2500) / 100))
    assert judged(errors, np.zeros((0, 2500))).white < 0.001
