"""Grey-box models and their parameters as plain functions, against closed forms and SciPy."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, interpolate, signal

import jaxsysid as sid

U = np.random.default_rng(0).normal(size=200)
A, B = np.array([[0, 1], [-4, -0.4]]), np.array([0, 4.0])


def spring(**options):
    def derivative(x, u, p):
        return p["A"] @ x + B * u

    return sid.ODE(derivative, lambda x, u, p: x[0], {"A": A}, [0, 0], dt=0.2, **options)


@pytest.mark.parametrize(("hold", "between"), [("held", False), ("linear", True)])
def test_an_ode_matches_scipy_under_each_hold(hold, between):
    expected = signal.lsim((A, B[:, None], [1, 0], 0), U, 0.2 * np.arange(200), interp=between)[1]
    np.testing.assert_allclose(spring(hold=hold, substeps=8)(U), expected, atol=2e-5)


def test_a_band_limited_sine_gives_the_frequency_response():
    w, time = 0.6 * np.pi / 0.2, 0.2 * np.arange(400)
    expected = (4 / (4 - w**2 + 0.4j * w) * np.exp(1j * w * time)).imag
    found = spring(hold="band-limited", substeps=8)(np.sin(w * time))
    np.testing.assert_allclose(found[300:380], expected[300:380], atol=1e-4)


def test_runge_kutta_is_of_fourth_order(float64):
    exact = spring(substeps=64)(U)
    coarse, fine = (np.abs(spring(substeps=n)(U) - exact).max() for n in (1, 2))
    assert coarse / fine == pytest.approx(16, rel=0.1)


def test_a_slow_state_far_from_zero_still_moves_in_float32():
    model = sid.ODE(lambda x, u, p: (295 - x) / 1000, lambda x, u, p: x, {}, 300, dt=0.001)
    assert float(model(20_000)[-1]) == pytest.approx(295 + 5 * np.exp(-0.02), abs=1e-4)


def test_a_bounded_parameter_keeps_its_precision_and_slope_near_a_limit():
    near = sid.Bounded(0.5, 0, 1).moved(jnp.array([-20.0]))
    assert float(near.value) == pytest.approx(np.exp(-20), rel=1e-4)
    slope = jax.grad(lambda change: sid.Bounded(0.5, 0, 1).moved(change).value)(jnp.array([20.0]))
    assert slope.item() == pytest.approx(np.exp(-20), rel=1e-4)


def test_a_stiff_solver_catches_one_pulse_after_a_long_rest_and_has_a_gradient(float64):
    def response(slow):
        def derivative(x, u, p):
            return [1e5 * (u - x[0]), p * (x[0] - x[1])]

        model = sid.ODE(derivative, lambda x, u, p: x[1], slow, [0, 0], solver=solver, dt=1.0)
        return model(np.arange(300) == 297)[-1]

    solver = diffrax.Kvaerno3()
    value, slope = jax.jit(jax.value_and_grad(response))(0.5)
    assert value == pytest.approx(np.exp(-0.5) - np.exp(-1), rel=1e-4)
    assert slope == pytest.approx(2 * np.exp(-1) - np.exp(-0.5), rel=1e-3)


def test_the_papers_form_takes_one_call():
    theta, x, expected = np.array([[0.1, -0.3], [-0.3, 0.2]]), np.array([1.0, -2.0]), []
    model = sid.StateSpace.affine(lambda x: x / 2, jnp.sin, [1, 2], sid.Symmetric(theta), x)
    for _ in range(10):
        expected.append(x @ [1, 2])
        x = x / 2 + theta @ np.sin(x)
    np.testing.assert_allclose(model(10), expected, atol=1e-6)


def test_the_axons_match_an_independent_integration():
    def rates(v):
        def ramp(x):
            return x / -np.expm1(-x)

        up = [ramp((v + 35) / 10), 0.07 * np.exp(-(v + 60) / 20), 0.1 * ramp((v + 50) / 10)]
        down = [4 * np.exp(-(v + 60) / 18), 1 / (1 + np.exp(-(v + 30) / 10))]
        return np.array(up), np.array([*down, 0.125 * np.exp(-(v + 60) / 80)])

    def derivative(_, x):
        v, m, h, n = x = x.reshape(4, 3)
        up, down = rates(v)
        ions = 1.2 * m**3 * h * (v - 55.17) + 0.36 * n**4 * (v + 72.14) + 0.003 * (v + 49.42)
        flow = currents - ions - g.sum(axis=1) * v + g @ v
        return np.append(100 * flow, up * (1 - x[1:]) - down * x[1:])

    currents, g = [0.04, 0.03, 0.08], 1e-3 * np.array([[0, 1, 2], [1, 0, 0.5], [2, 0.5, 0]])
    up, down = rates(rest := np.full(3, -60.0))
    start, time = np.append(rest, up / (up + down)), 0.04 * np.arange(250)
    expected = integrate.solve_ivp(derivative, (0, 10), start, t_eval=time, rtol=1e-9, atol=1e-9)
    found = sid.systems.axons(g, currents, summed=False, substeps=4)(250)
    np.testing.assert_allclose(found, expected.y[:3].T, atol=0.02)


def test_a_gate_is_smooth_at_its_singular_voltage():
    model = sid.systems.axons()

    @jax.jit
    @jax.value_and_grad
    def opening(v):
        return model.dynamics(
            {"V": jnp.full(2, v)} | dict.fromkeys("mhn", jnp.zeros(2)), None, model.values
        )["m"][0]

    for offset in (0, 1e-4, -1e-2):
        np.testing.assert_allclose(opening(-35.0 + offset), [1 + offset / 20, 0.05], rtol=1e-3)


LIMITED = [
    sid.Positive(1e-10),
    sid.Bounded(0.3, 0, 1),
    sid.Bounded(5, 2, np.inf),
    sid.Bounded(-1e9, -np.inf, 0),
]
move = jax.jit(lambda parameter, change: parameter.moved(change[None]))


@given(st.sampled_from(LIMITED), st.floats(-3, 3), st.floats(-3, 3), st.floats(-30, 30))
def test_moves_add_up_and_keep_within_the_limits(parameter, a, b, far):
    twice, once = move(move(parameter, a), b), move(parameter, a + b)
    np.testing.assert_allclose(twice.value, once.value, rtol=1e-3)
    low, high = parameter.limits
    assert low <= move(move(parameter, far), far).value <= high


def test_structured_parameters_keep_their_structure():
    coupling = sid.Symmetric(sid.Positive(np.ones((3, 3))), diagonal=False)
    expected = [[0, 1, 2], [1, 0, 3], [2, 3, 0]]
    np.testing.assert_allclose(coupling.moved(jnp.log(jnp.arange(1, 4))).value, expected, 1e-6)
    np.testing.assert_array_equal(sid.Diagonal([1, 2]).moved(jnp.ones(2)).value, np.diag([2, 3]))
    spline = interpolate.BSpline(np.arange(-3, 7), U[:6], 3)
    curve = sid.Curve(0.0, 6, 11).moved(jnp.asarray(U[:6]))
    np.testing.assert_allclose(curve.value, spline(np.linspace(0, 3, 11)), atol=1e-5)


def same(x, u, p):
    return x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sid.Positive(0), "start above zero"),
        (lambda: sid.Bounded(2, 0, 1), "strictly between"),
        (lambda: sid.Symmetric([[0, 1], [2, 0]]), "must be symmetric"),
        (lambda: sid.Diagonal(np.eye(2)), "takes a vector"),
        (lambda: sid.StateSpace(same, same, {"k": np.nan}, 0), "must be finite"),
        (lambda: sid.StateSpace(same, same, {}, sid.Positive(1)), "put its start in params"),
        (lambda: sid.StateSpace(lambda x, u, p: x[:1], same, {}, [0, 0])(U), "shaped as the state"),
        (lambda: spring()(U, x0=[1, 2, 3]), "x0 must be shaped"),
        (lambda: sid.StateSpace(lambda x, u, p: np.sin(x), same, {}, 0)(U), "jax.numpy in place"),
        (lambda: spring(hold="cubic"), "hold must be one of"),
        (lambda: spring(substeps=0), "substeps must be"),
        (lambda: sid.ODE(same, same, {}, 0)(U), "dt="),
        (lambda: sid.fit(spring(), sid.Data(U, np.c_[U, -U], 0.2)), "output gives 1 values"),
        (lambda: sid.fit(spring(), sid.Data(U, U), sid.MAP()), "fitted by IterativeLearning"),
        (lambda: sid.fit(spring(), sid.Data(U[:5], U[:5], 0.2)), "too few"),
        (lambda: sid.fit(spring(), sid.Data(U, U)), "Give Data its dt"),
        (lambda: sid.fit(sid.StateSpace(same, same, {}, 0), sid.Data(U, U)), "no free parameter"),
        (lambda: sid.fit(sid.Wiener(), sid.Data(None, U), sid.MAP()), "1 to 16 inputs"),
        (lambda: sid.IterativeLearning(optimiser=-1.0), "rate must be a positive"),
        (lambda: sid.IterativeLearning(sid.criteria.Huber), "must be an instance"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
