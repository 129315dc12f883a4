"""Validating, drawing, saving and exporting an estimate. They share two fits, and so a file."""

import html.parser
import json
import re
import zipfile

import control
import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import rigs
import scipy.io
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import grey, record, tank, wiener

import jaxsysid as sid
from jaxsysid._tools import replace
from jaxsysid.io import saving, schema

# Validation.


def test_a_held_out_score_is_labelled_and_stands_beside_the_best_linear_one():
    fresh, past = record(1)
    found = sid.validate(wiener(), sid.Data(fresh.u, fresh.y, past=past))
    (score,), run = found.scores, wiener().simulate(fresh.u, past).value
    assert found.held_out and score.fit == pytest.approx(
        float(sid.fit_score(fresh.y, run)), abs=1e-4
    )
    lags = lambda u: np.column_stack([np.roll(u, k) for k in range(8)] + [0 * u + 1])[8:]  # noqa: E731
    taps = np.linalg.lstsq(lags(record(0)[0].u), record(0)[0].y[8:])[0]
    least_squares = float(sid.fit_score(fresh.y[8:], lags(fresh.u) @ taps))
    assert score.linear_fit == pytest.approx(least_squares, abs=0.02) and score.fit > 0.85
    assert 0.9 < score.covered < 0.99 and min(score.tests) > 0.01
    assert f"{score.fit:.3f} held out; best linear model" in str(found)


def test_fitted_data_do_not_pass_for_held_out_but_a_split_does(key):
    data = record(0)[0]
    assert "not held out" in str(sid.validate(wiener(), sid.Data(data.u[100:], data.y[100:])))
    training, test = sid.split(data)
    assert np.isnan(training.y[300:]).all() and np.isnan(test.y[:300]).all()
    model = sid.Wiener(sid.FIR(12, delay=1), sid.Spline(16))
    found = sid.validate(sid.fit(model, training, key=key), test)
    assert found.held_out and found.scores[0].samples == 100 and found.fit > 0.8


def test_a_changed_plant_and_a_wild_sample_are_told_apart():
    fresh = record(1)[0]
    y = np.where(np.arange(400) == 200, -9999, fresh.y + 0.3 * np.roll(fresh.u - 5, 20))
    found = sid.validate(wiener(), sid.Data(fresh.u, y))
    assert found.scores[0].wild == 1 and 0.3 < found.fit < 0.7 and 0 < found.skipped <= 12
    assert "errors follow the input" in str(found) and "too narrow" in str(found)
    with pytest.raises(ValueError, match=r"dt is 0\.5"):
        sid.validate(wiener(), sid.Data(fresh.u, y, 0.5))
    with pytest.raises(ValueError, match="dt is 1"):
        sid.validate(wiener(), sid.Data(fresh.u, y, units={"time": "s"}))


def test_a_grey_box_finds_the_state_of_a_fresh_record():
    found = sid.validate(grey(), rigs.filling(1, x0=-0.4))
    assert found.held_out and found.skipped == 15
    assert found.scores[0].rmse == pytest.approx(0.01, rel=0.3)


@pytest.mark.filterwarnings("error")
def test_leaving_the_datas_range_is_stated():
    wiener().simulate(record(1)[0].u)
    # A step stays inside the input's range, but takes the inner signal out of its own.
    for u, name in (record(1, gain=3)[0].u, "volts"), (np.full(50, 7.5), "input of Spline"):
        with pytest.warns(sid.ExtrapolationWarning, match=f"leaves the range.*{name}"):
            wiener().simulate(u)
    with pytest.warns(sid.ExtrapolationWarning):
        grey().simulate(np.full(120, 3.0))


# Figures and pages.


def test_every_panel_draws_in_the_users_names_and_units():
    names = [
        "fit",
        "impulse",
        "step",
        "bode",
        "nonlinearity",
        "residuals",
        "density",
        "correlation",
        "convergence",
    ]
    figure = wiener().plot(*names)
    figure.canvas.draw()
    panels = {axes.get_title("left"): axes for axes in figure.axes}
    assert len(panels) == 11 and panels["Residuals"].get_ylabel() == rigs.NAMES[1]
    assert panels["Magnitude"].get_xlabel() == "frequency (Hz)"
    time, step = panels["Step response"].lines[0].get_data()
    np.testing.assert_allclose(step, np.cumsum(wiener().impulse_response().value), atol=1e-5)
    np.testing.assert_allclose(time, 0.1 * np.arange(13))
    plt.close(figure)
    for name, message in ("nyquist", "no panel"), ("bode", "nothing to show"):
        with pytest.raises(ValueError, match=message):
            grey().plot(name)


def test_names_stay_text_in_the_report_and_in_a_notebook(tmp_path):
    wiener().report(path := tmp_path / "rig.html", sid.validate(wiener(), record(1)[0]))
    for page in wiener()._repr_html_(), path.read_text(encoding="utf-8"):
        tags, texts, parser = [], [], html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, attributes, found=tags: found.append(
            (tag, dict(attributes))
        )
        parser.handle_data = texts.append
        parser.feed(page)
        assert "script" not in dict(tags) and " → ".join(rigs.NAMES) in "".join(texts)
    sources = [own.get("src") or own["href"] for _, own in tags if {"src", "href"} & set(own)]
    assert len(sources) == 6 and all(source.startswith("data:image/png") for source in sources)


# Saving.


@pytest.mark.parametrize(("fit", "like"), [(wiener, None), (grey, tank(k=sid.Positive(5.0)))])
def test_a_loaded_estimate_gives_identical_results(tmp_path, fit, like):
    sid.save(path := tmp_path / "rig.model", fit())
    loaded = sid.load(path, like)
    np.testing.assert_array_equal(rigs.results(loaded), rigs.results(fit()))
    assert str(loaded) == str(fit()) and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "like", "x64"),
    [
        ("wiener", None, False),
        ("blocks", None, False),
        ("grey", tank(), False),
        ("grey", tank(), True),
    ],
)
def test_version_1_files_open(name, like, x64):
    with jax.enable_x64(x64):
        found = rigs.results(sid.load(rigs.SAVED / f"1/{name}.npz", like))
    expected = np.load(rigs.SAVED / f"1/{name}-results.npy")
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_no_class_has_changed_its_fields_without_a_new_version():
    assert sid.Status.OK == 0 and sid.Status.DIVERGED == 8 and sid.Status.NOT_COUNTS == 14
    recorded = json.loads((rigs.SAVED / f"{saving.VERSION}/fields.json").read_text())
    assert recorded == {
        name: " ".join(sorted(schema.fields(schema.TYPES[name]))) for name in recorded
    }


@pytest.mark.parametrize(
    ("like", "message"),
    [
        (None, "like=model"),
        (sid.Wiener(), "does not match"),
        (tank(extra=1.0), "parameter extra is absent"),
        (tank(k=sid.Fixed(2.0)), "parameter k is Positive"),
        (tank(lambda x, u, p: {"level": (u - x["level"] * p["k"]) / p["time"]}), "other results"),
        (tank(lambda x, u, p: [u]), "fail on its"),
    ],
)
def test_another_model_is_refused(like, message):
    with pytest.raises(ValueError, match=message):
        sid.load(rigs.SAVED / "1/grey.npz", like)


def test_a_network_and_a_basis_come_back_against_their_model(tmp_path):
    def model(seed, width=4, function=jnp.tanh):
        network = eqx.nn.MLP(1, 1, width, 1, key=jax.random.key(seed))
        return sid.Cascade(network, sid.Basis([function]), noise=sid.noise.Poisson())

    sid.save(path := tmp_path / "rig.npz", saved := replace(wiener(), model=model(0)))
    jax.tree.map(np.testing.assert_array_equal, sid.load(path, like=model(1)), saved)
    for other, message in (model(0, width=5), "shapes"), (model(0, 4, jnp.sin), "other results"):
        with pytest.raises(ValueError, match=message):
            sid.load(path, like=other)


def test_a_small_state_or_a_later_experiment_shows_a_wrong_model(tmp_path):
    def model(rate=0.01, limit=9.0):
        def step(x, u, p):
            return [x[0], x[1] + rate * (1e-3 * jnp.clip(u, -limit, limit) - x[1])]

        return sid.StateSpace(step, lambda x, u, p: x[1], {"k": 1.0}, [1e5, 0.0])

    first = rigs.filling(0)
    data = first, sid.Data(first.u + 3, first.y, 0.1)
    saved = replace(grey(), model=model(), data=data, weights=grey().weights * 2)
    sid.save(path := tmp_path / "rig.npz", saved)
    for other in model(rate=0.011), model(limit=2.0):
        with pytest.raises(ValueError, match="other results"):
            sid.load(path, other)


def test_the_users_fields_go_by_name(tmp_path):
    def gains(*names):
        return type("Gains", (eqx.Module,), {"__annotations__": dict.fromkeys(names, float)})

    def model(p):
        return sid.StateSpace(lambda x, u, p: p.a * x + p.b * u, lambda x, u, p: x, p, 0.0)

    saved = replace(grey(), model=model(gains("a", "b")(a=0.5, b=2.0)))
    sid.save(path := tmp_path / "rig.npz", saved)
    values = sid.load(path, model(gains("b", "a")(1.0, 1.0))).model.values
    assert (values.a, values.b) == (0.5, 2)
    with pytest.raises(ValueError, match=r"its Gains has \['a', 'b'\]"):
        sid.load(path, model(gains("a", "c")(1.0, 1.0)))


def edited(source, target, **changes):
    arrays = dict(np.load(source))
    manifest = json.loads(arrays["manifest"].tobytes()) | changes
    np.savez(target, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), "u1")})
    return target


def test_another_precision_or_a_later_version_is_named(tmp_path):
    source, target = rigs.SAVED / "1/wiener.npz", tmp_path / "rig.npz"
    with pytest.raises(ValueError, match="fitted in float64"):
        sid.load(edited(source, target, precision="float64"))
    assert sid.load(target, rounded=True).ok
    with pytest.raises(ValueError, match="Upgrade"):
        sid.load(edited(source, target, version=99))
    np.savez(target, u=[1, 2])
    with pytest.raises(ValueError, match="not a saved estimate"):
        sid.load(target)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
@settings(max_examples=100)
def test_a_damaged_file_is_refused_or_unchanged(tmp_path_factory, place, byte, cut):
    whole = (source := rigs.SAVED / "1/wiener.npz").read_bytes()
    at, path = int(place * len(whole)), tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(whole[:at] + (b"" if cut else bytes([byte]) + whole[at + 1 :]))
    try:
        loaded = sid.load(path)
    except ValueError as error:
        assert "damaged.npz" in str(error)
    else:
        assert eqx.tree_equal(loaded, sid.load(source))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    sid.save(path := tmp_path / "rig.npz", wiener())
    monkeypatch.setattr(
        zipfile.ZipFile, "open", lambda *_, **__: (_ for _ in ()).throw(OSError("full"))
    )
    with pytest.raises(OSError, match="full"):
        sid.save(path, grey())
    monkeypatch.undo()
    assert sid.load(path).model.size == 28 and list(tmp_path.iterdir()) == [path]


# Export.


def test_python_control_gives_the_same_responses():
    time, u = 0.1 * np.arange(40), record(1)[0].u[:40]
    block = sid.interop.control_block(wiener())
    step = control.step_response(block, time[:13]).outputs
    np.testing.assert_allclose(step, wiener().step_response().value, atol=1e-5)
    for estimate, system, start, expected in (
        (wiener(), sid.interop.control_system(wiener(), 5.0), 0, wiener().model(u, 5.0)),
        (grey(), sid.interop.control_system(grey()), 0.2, grey().model(u, {"level": 0.2})),
    ):
        assert system.dt == block.dt == 0.1 and system.input_labels == estimate.data[0].labels[0]
        found = control.input_output_response(system, time, u, start).outputs
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_linearisation_is_the_response_to_a_small_step():
    time, model = 0.1 * np.arange(40), wiener().model
    step = control.step_response(sid.interop.control_linearisation(wiener(), 5.1), time).outputs
    up, down = (model(np.full(40, 5.1 + change), 5.1) for change in (0.01, -0.01))
    np.testing.assert_allclose(step, (up - down) / 0.02, atol=0.01)
    p, system = grey().model.values, sid.interop.control_linearisation(grey(), 0.5)
    rate = p["k"] * (1 - 0.5**2) / p["time"]  # where tanh is 0.5
    assert system.poles()[0] == pytest.approx(np.exp(-0.1 * rate), rel=1e-4)
    with pytest.raises(ValueError, match="No equilibrium"):
        sid.interop.control_linearisation(grey(), 2.0)


def test_a_rational_block_keeps_its_order():
    block = sid.Rational(2, delay=3).with_coefficients(jnp.array([0.3, 0.5, 0.2, -1.0, 0.5]))
    estimate = replace(wiener(), model=sid.Cascade(block), draws=block.coefficients[None, None])
    system, time = sid.interop.control_linearisation(estimate), 0.1 * np.arange(50)
    expected = np.cumsum(block.taps)[:50]
    np.testing.assert_allclose(control.step_response(system, time).outputs, expected, atol=1e-4)
    assert system.nstates == 5


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gets_the_chains_and_agrees_on_their_mixing():
    import arviz

    found = sid.interop.to_arviz(wiener())
    taps = found.posterior["impulse_response_0"]
    assert taps.dims[:2] == ("chain", "draw") and taps.shape == (4, 64, 13)
    np.testing.assert_allclose(
        taps.mean(("chain", "draw")), wiener().impulse_response().value, atol=1e-2
    )
    names = ["block_0", "block_1"]
    rhat, size = (
        f(found, var_names=names, method=m)
        for f, m in ((arviz.rhat, "split"), (arviz.ess, "identity"))
    )
    assert wiener().rhat == pytest.approx(max(float(rhat[name].max()) for name in names), rel=1e-3)
    assert wiener().effective_sample_size == pytest.approx(
        min(float(size[name].min()) for name in names), rel=0.1
    )


def test_plain_arrays_simulate_without_jax(tmp_path):
    scipy.io.savemat(tmp_path / "rig.mat", sid.interop.to_arrays(wiener()))
    m, u = scipy.io.loadmat(tmp_path / "rig.mat", squeeze_me=True), record(1)[0].u
    y = np.interp(np.convolve(u, m["taps_0"], "valid") + m["offset_0"], m["x_1"], m["y_1"])
    np.testing.assert_allclose(y, wiener().model(u)[12:], atol=1e-4)
    assert sid.interop.to_arrays(grey())["k_upper"] == grey().parameters()["k"].upper


# The manual.


def test_the_manuals_examples_run(example):
    assert example("docs/validating.md")["validation"].fit > 0.8
    names = example("docs/exporting.md")
    np.testing.assert_allclose(names["y"], names["est"].model(names["data"].u)[12:], atol=1e-4)
    assert np.abs(names["loop"].poles()).max() < 1
    assert set(example("docs/choosing.md")["switching"]) == {2, 4}


def test_the_tutorial_runs_on_a_stand_in_for_its_records(example, tmp_path):
    plant, inputs = sid.systems.plant("rectifier"), np.random.default_rng(0).normal(size=(2, 500))
    outputs = [abs(np.convolve(u, plant.taps)[:500]) + 0.05 * u[::-1] for u in inputs]
    table, header = np.transpose([*inputs, *outputs]), "u11,u12,z11,z12"
    np.savetxt(tmp_path / "DATAUNIF.csv", table, delimiter=",", header=header, comments="")
    (score,) = example("docs/tutorial.md")["validation"].scores
    assert score.fit > 0.85 and score.linear_fit < 0.1


def test_the_api_page_names_everything_and_every_link_leads_somewhere():
    root = rigs.SAVED.parents[1]
    listed = re.findall(r"`(\w+)", (root / "docs/api.md").read_text(encoding="utf-8"))
    assert set(sid.__all__) <= set(listed)
    for page in root / "README.md", *root.glob("docs/*.md"):
        for path, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / path).exists()
            if anchor:
                text = (page.parent / (path or page.name)).read_text(encoding="utf-8")
                headings = re.findall(r"^#+ (.*)", text.lower().replace("`", ""), re.MULTILINE)
                assert anchor in [heading.replace(" ", "-") for heading in headings]
