import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxsysid as sid

U, Y = np.random.default_rng(0).normal(size=(2, 100))


def spoiled(x, value):
    return np.where(np.arange(100) == 17, value, x)


@pytest.mark.parametrize(
    "convert",
    [list, tuple, np.array, pd.Series, pd.DataFrame, lambda x: np.array(x)[:, None]],
)
def test_any_array_like_is_a_float_vector(convert):
    data = sid.Data(convert([1, 2, 3]), convert([4, 5, 6]))
    assert data.u.dtype.kind == data.y.dtype.kind == "f"
    assert (data.u.tolist(), data.y.tolist()) == ([1, 2, 3], [4, 5, 6])


def test_data_does_not_change_with_the_callers_array():
    u = U.copy()
    data = sid.Data(u, Y)
    u[:] = 0
    np.testing.assert_array_equal(data.u, U)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((U, Y[:-1]), "100 and 99"),
        (([], []), "empty"),
        ((U[None], Y), r"\(1, 100\)"),
        ((U, ["a"] * 100), "y must hold numbers"),
        ((U + 1j, Y), "real numbers"),
        ((U, Y, 0.0), "dt must be one positive"),
    ],
)
def test_bad_shapes_and_types_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sid.Data(*arguments)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (sid.Data(spoiled(U, np.nan), Y), "input holds NaN.*row 17 of u"),
        ([sid.Data(U, Y), sid.Data(spoiled(U, np.inf), Y)], "row 17 of u in experiment 1"),
        (sid.Data(U, Y, past=np.nan), "row 0 of past"),
        (sid.Data(U, spoiled(Y, np.inf)), "output holds infinity.*row 17"),
        (sid.Data(U[:5], Y[:5]), "too few.*5 given"),
        (sid.Data(U, np.nan * Y), "too few.*0 given"),
        (sid.Data(0 * U + 2, Y), "input is constant"),
        (sid.Data(U, 0 * Y), "output is constant"),
        (sid.Data(U, 1e9 + Y), "enable float64"),
        ([sid.Data(U, Y), sid.Data(U, Y, dt=2)], "share one dt"),
    ],
)
def test_bad_values_are_named(data, message, key):
    with pytest.raises(ValueError, match=message):
        sid.fit(sid.Wiener(), data, key=key)


def test_bad_calls_are_named(key):
    with pytest.raises(TypeError, match="pass key="):
        sid.fit(sid.Wiener(), sid.Data(U, Y))
    with pytest.raises(TypeError, match=r"Data\(u, y\)"):
        sid.fit(sid.Wiener(), (U, Y), key=key)
    with pytest.raises(TypeError, match="an instance"):
        sid.fit(sid.Wiener(), sid.Data(U, Y), sid.MAP)


def test_a_job_past_the_limit_is_refused(key):
    u = np.random.default_rng(0).normal(size=100_000)
    with pytest.raises(ValueError, match="the limit is 250,000,000"):
        sid.fit(sid.Wiener(sid.FIR(4096)), sid.Data(u, u), key=key)


def test_the_library_leaves_jax_as_it_found_it():
    program = """
import jax, numpy as np
before = dict(jax.config.values)
import jaxsysid as sid
assert not jax.live_arrays()
u = np.sin(np.arange(50.0) ** 2)
sid.fit(sid.FIR(2), sid.Data(u, 2 * u), sid.MAP())
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_records_of_one_system_must_agree_in_units_and_order():
    u, y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
    first = sid.Data(u, y, names=(["a", "b"], "y"), units={"y": "l/s"})
    for other, message in (
        (sid.Data(u, y, names=(["b", "a"], "y")), "in the order"),
        (sid.Data(u, y, names=(["c", "d"], "z"), units={"z": "l/min"}), "z is in l/min"),
    ):
        with pytest.raises(ValueError, match=message):
            sid.split([first, other])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: sid.ODE(max, max, {}, 0.0, dt=x),
        lambda x: sid.IterativeLearning(tolerance=x),
        lambda x: sid.SAEM(exponent=x),
        sid.criteria.Huber,
        sid.noise.Gaussian,
    ],
)
@pytest.mark.parametrize("value", [np.nan, -1, np.inf, [1, 2]])
def test_a_setting_must_be_one_positive_number(make, value):
    with pytest.raises(ValueError, match="must be one positive number"):
        make(value)
