import numpy as np
import pytest
import scipy.signal
from numpy.polynomial.legendre import legval

import jaxsysid as sid
from jaxsysid.residuals import correlation_time

SYSTEMS = sid.systems.random_systems(60, seed=1)


def test_the_random_systems_follow_section_v():
    ratios = []
    for system in SYSTEMS:
        poles, zeros = np.roots(system.denominator), np.roots(system.numerator)
        assert (
            3 <= len(poles) <= 10 and len(zeros) == len(poles) - 1 and 3 <= len(system.theta) <= 10
        )
        assert np.all((abs(poles) > 0.399) & (abs(poles) < 0.801) & (abs(np.angle(poles)) < 1.05))
        assert system.taps[0] == 0 < system.taps[1]
        assert np.linalg.norm(system.taps) == pytest.approx(1, abs=1e-3)
        w = scipy.signal.lfilter(system.numerator, system.denominator, system.data.u)
        clean = legval(w, [0, *system.theta])
        ratios.append(np.var(system.data.y - clean) / clean.var())
    assert np.mean(ratios) == pytest.approx(0.1, abs=0.005)


def test_the_truth_scores_one_at_any_scale_and_sign():
    system = SYSTEMS[0]
    scores = system.scores(-3 * system.taps, lambda w: legval(w / -3, [0, *system.theta]))
    assert scores == pytest.approx((1, 1), abs=1e-3)


def test_the_fit_score_by_hand():
    assert sid.fit_score([0, 2, np.nan], [0, 1, 99]) == pytest.approx(1 - 0.5**0.5)


@pytest.mark.parametrize("pole", [0.0, 0.8])
def test_the_correlation_time_of_a_first_order_process(pole):
    errors = scipy.signal.lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=50_000))
    assert correlation_time(errors) == pytest.approx((1 + pole) / (1 - pole), rel=0.1)
