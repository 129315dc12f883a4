import csv
import json
import re
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.io
from typer.testing import CliRunner

import jaxsysid as sid
from jaxsysid._compiling import compiled
from jaxsysid.cli import app, traces
from jaxsysid.models import structures

PLANT = sid.systems.plant("titration", radius=(0.7, 0.8))


def log(name, seed=0, header="q,[th]"):
    data, _ = PLANT.record(seed=seed)
    table = np.c_[np.arange(1000) / 2, data.u, data.y]
    np.savetxt(name, table, delimiter=",", header=f"time,{header}", comments="")
    return data


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log("rig.csv")
    yield
    jax.config.update("jax_enable_x64", False)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_the_demo_shows_progress_a_summary_and_a_figure():
    result = run("demo")
    assert result.exit_code == 0 and "Running SAEM" in result.stderr
    assert float(re.search(r"from the plant: (\S+)", result.stdout)[1]) > 0.96
    assert plt.imread("demo.png").std() > 0.05


def test_a_file_becomes_a_validated_model_that_other_commands_use():
    result = run("fit rig.csv --input Q --output [th] --report rig.html --export rig.mat")
    assert result.exit_code == 0 and "q → [th], 1000 samples, dt = 0.5" in result.stdout
    fits = re.search(r"free-run fit +(\S+) held out; best linear model (\S+)", result.stdout)
    assert float(fits[1]) == pytest.approx(0.9, abs=0.03) and float(fits[2]) < 0.7
    assert plt.imread("rig-fit.png").std() > 0.05 and fits[1] in Path("rig.html").read_text()
    assert scipy.io.loadmat("rig.mat")["dt"] == 0.5

    fresh = log("fresh.csv", seed=1)
    found = json.loads(run("validate rig-fit.npz fresh.csv --json").stdout)
    assert found["held_out"] and found["scores"][0]["fit"] == pytest.approx(0.89, abs=0.03)
    header, *rows = csv.reader(run("simulate rig-fit.npz fresh.csv").stdout.splitlines())
    assert header == ["time", "q", "[th]", "[th] lower", "[th] upper"]
    expected = sid.load("rig-fit.npz").run(fresh.u, None, 0.95, False).band
    np.testing.assert_allclose(np.array(rows, float).T[2:], expected, rtol=1e-9, atol=1e-9)
    for line, message in (
        ("simulate rig-fit.npz fresh.csv --save fresh.csv", "overwrite an input"),
        ("simulate rig-fit.npz fresh.csv --dt 2", "fitted with 0.5"),
        ("validate rig.csv fresh.csv", "saved estimate"),
    ):
        result = run(line)
        assert result.exit_code == 1 and message in result.stderr


def test_json_is_all_that_is_printed_and_the_seed_decides_it():
    line = "fit rig.csv -u 1 -y 2 --json --hold-out 0 --seed"
    first, again, other = (json.loads(run(f"{line} {seed}").stdout) for seed in (0, 0, 1))
    assert first == again != other and first["validation"] is None
    assert first["outputs"][0]["fit_on_fitted_data"] == pytest.approx(0.9, abs=0.02)


def test_a_batch_goes_past_a_bad_file_and_keeps_names_inert():
    log("=A1.csv", seed=1)
    log("bad.csv", header="x,y")
    result = run("batch rig.csv bad.csv =A1.csv -u q -y [th]")
    assert result.exit_code == 1 and "1 of 3 files failed" in result.stderr
    rows = list(csv.DictReader(Path("fits/results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == ["rig.csv", "bad.csv", "'=A1.csv"]
    assert [row["status"] for row in rows] == ["ok", "failed", "ok"]
    assert "no column 'q'" in rows[1]["notes"] and float(rows[2]["held_out_fit"]) > 0.85
    assert sid.load(rows[2]["saved"]).data[0].y[0] == PLANT.record(seed=1)[0].y[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rig.csv --input x --output 2", "Its columns are 'time', 'q', '[th]'"),
        ("rig.csv --input q --output q", "same column"),
        ("rig.csv --input q --output 2 --dt 0", "dt must be"),
        ("rig.csv --input q --output 2 --figure rig.csv", "overwrite an input"),
        ("rig.csv --input q --output 2 --figure nowhere/a.png", "no folder"),
        ("absent.csv --input q --output 2", "absent.csv"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(arguments, message):
    result = run(f"fit {arguments}")
    assert result.exit_code != 0 and message in result.stderr


def test_a_structure_may_be_named_or_chosen(monkeypatch):
    for name in "Wiener", "WienerHammerstein", "HammersteinWiener":  # each would compile
        monkeypatch.delitem(structures.NAMED, name)
    u, noise = np.random.default_rng(0).normal(size=(2, 90))
    y = np.convolve(u**2, [1, 0.5])[:90] + 0.1 * noise
    np.savetxt("rig.csv", np.column_stack([u, y]), delimiter=",")
    for model in "auto", "Hammerstein":
        result = run(f"fit rig.csv --input 0 --output 1 --model {model}")
        assert result.exit_code == 0 and "Spline(12) → FIR(16), fitted" in result.stdout
        assert ("score" in result.stdout) == (model == "auto")


def test_a_kept_trace_serves_only_the_same_call(tmp_path):
    traced = []

    def response(block, u):
        traced.append(block.delay)
        return {"block": block, "y": block(u, past=0.0)}

    def in_a_new_process(taps, delay):
        with traces.kept(tmp_path / "cache"):
            return compiled()(response)(sid.FIR.from_taps(taps, delay), np.eye(4)[0])

    in_a_new_process([1, 2], 0)
    again, later = in_a_new_process([3, 4], 0), in_a_new_process([3, 4], 1)
    assert traced == [0, 1] and again["block"].taps.tolist() == [3, 4]
    assert again["y"].tolist() == [3, 4, 0, 0] and later["y"].tolist() == [0, 3, 4, 0]
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:500] + b"damage" + file.read_bytes()[506:])
    assert in_a_new_process([5, 6], 0)["y"].tolist() == [5, 6, 0, 0] and traced == [0, 1, 0]
