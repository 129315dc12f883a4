"""Series and parallel structures, and the blocks that are not linear in their coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import jaxsysid as sid
from jaxsysid.models import scales

pytestmark = pytest.mark.usefixtures("float64")
seeds = st.integers(0, 2**16)
F, S = sid.FIR, sid.Spline
MODELS = [
    sid.Hammerstein(S(6), F(4)),
    sid.HammersteinWiener(sid.Monotone(6), F(20), sid.Legendre(2)),
    sid.Parallel(sid.WienerHammerstein(F(3), S(5), F(2, 4)), sid.Linear(sid.Rational(2, 1, 32))),
    sid.Cascade(F(2), sid.Parallel(sid.Cascade(S(5), F(3)), sid.Legendre(2)), F(3)),
    sid.Wiener(F(3), S(5)).widened(2),
    sid.HammersteinWiener(S(5), F(3), S(5)).widened(3),
]


def scrambled(model, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(model.memory + 15, model.inputs)).squeeze()
    return model.with_coefficients(0.5 * rng.normal(size=model.size)), u


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_structure_keeps_the_contract(model):
    """Its Jacobian, its steps and its reported units all agree with its simulation."""
    model, u = scrambled(model)
    x, output = model.coefficients, jax.jit(lambda x: model.with_coefficients(x).apply(u))
    expected = [(output(x + h) - output(x - h)) / 2e-6 for h in 1e-6 * np.eye(model.size)]

    @jax.jit
    def others(model):
        stepped = jax.lax.scan(model.step, model.initial_state(u[:-15]), u[-15:])[1]
        placed = scales.placed(model, 5 + 2 * u, 300 + jnp.arange(15.0), np.ones(15, bool))
        reported = scales.conventional(placed).apply(5 + u) - placed.apply(5 + u)
        return model.jacobian(model.lead(u)), stepped, reported

    jacobian, stepped, change = others(model)
    np.testing.assert_allclose(jacobian, expected, atol=1e-6)
    np.testing.assert_allclose(stepped, output(x), atol=1e-10)
    np.testing.assert_allclose(change, 0, atol=1e-9)


@given(seeds)
def test_branches_add_up(seed):
    rng = np.random.default_rng(seed)
    a, b, c, u = (rng.normal(size=n) for n in (3, 30, 2, 40))
    first = sid.Cascade(F.from_taps(a, 2), sid.Basis([jnp.sin]))
    model = sid.Cascade(sid.Parallel(first, F.from_taps(b)), F.from_taps(c))
    inner = np.sin(scipy.signal.lfilter([0, 0, *a], 1, u)) + scipy.signal.lfilter(b, 1, u)
    np.testing.assert_allclose(model(u, 0.0), scipy.signal.lfilter(c, 1, inner), atol=1e-10)


def test_each_input_has_its_own_blocks_up_to_the_first_filter():
    assert str(MODELS[4]) == "(FIR(3) + FIR(3)) → Spline(5)"
    assert str(sid.Hammerstein(S(5), F(3)).widened(2)) == " + ".join(["(Spline(5) → FIR(3))"] * 2)
    assert str(sid.Linear(F(3)).widened(2)) == "FIR(3) + FIR(3) + Offset()"


@given(seeds, st.sampled_from([1, 4]))
def test_a_rational_filter_is_stable_and_is_scipys(seed, order):
    rng = np.random.default_rng(seed)
    block = sid.Rational(order, 2).with_coefficients(rng.uniform(-0.6, 0.6, 2 * order + 1))
    (b, a), u = block.polynomials(), rng.normal(size=50)
    np.testing.assert_allclose(block(u, 0.0), scipy.signal.lfilter(b, a, u), atol=1e-7)
    assert np.linalg.norm(block.taps) == pytest.approx(np.linalg.norm(block.growth))
    wild = block.with_coefficients(2 * rng.normal(size=block.size))
    assert np.abs(np.roots(wild.polynomials()[1])).max() < 1 + 1e-9


@given(seeds)
def test_a_monotone_curve_rises_and_is_inverted(seed):
    block = sid.Monotone(12).with_coefficients(np.random.default_rng(seed).normal(size=12))
    x = np.linspace(-3, 3, 101)
    assert np.all(np.diff(block(x)) > 0)
    np.testing.assert_allclose(block.inverse(block(x)), x, atol=1e-6)


def test_the_inverse_has_the_inverse_slope():
    block = sid.Monotone(8).with_coefficients(np.linspace(-1, 1, 8))
    slope = jax.grad(lambda x: block(x[None])[0])(jnp.array(0.3))
    assert jax.grad(block.inverse)(block([0.3])[0]) == pytest.approx(1 / float(slope))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sid.Hammerstein(F(), S()), "static one and then"),
        (lambda: sid.Parallel(), "made of"),
        (lambda: sid.Parallel(sid.Wiener(noise=sid.noise.Poisson())), "whole model has noise"),
        (lambda: sid.Wiener(noise=sid.noise.StudentT), "must be an instance"),
        (lambda: sid.Rational(0), "order"),
        (lambda: MODELS[4](np.ones(9)), r"\(samples, 2\)"),
        (lambda: sid.fit(MODELS[4], sid.Data(np.ones((99, 3)), np.ones(99)), sid.MAP()), "have 3"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_parts_noise_is_refused_and_not_dropped():
    with pytest.raises(TypeError, match="Only the whole model has noise"):
        sid.Parallel(sid.Wiener(noise=sid.noise.AR()), sid.FIR())


@pytest.mark.parametrize("method", [sid.MAP(), sid.SAEM()], ids=["MAP", "SAEM"])
def test_init_gives_each_input_a_filter_and_refuses_an_open_size(method):
    data = sid.Data(np.random.default_rng(0).normal(size=(50, 2)), np.arange(50))
    state = jax.eval_shape(lambda: method.init(sid.Wiener(sid.FIR(4), sid.Legendre(2)), data))
    assert getattr(state, "mode", state).model.inputs == 2
    with pytest.raises(ValueError, match="needs every size"):
        method.init(sid.Wiener(), data)
