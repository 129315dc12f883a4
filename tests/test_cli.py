import re

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxsysid as sid
from jaxsysid.cli import app
from jaxsysid.models import structures


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    data, _ = sid.systems.plant("titration", radius=(0.7, 0.8)).record()
    np.savetxt(
        tmp_path / "rig.csv", np.c_[data.u, data.y], delimiter=",", header="q,[th]", comments=""
    )
    monkeypatch.chdir(tmp_path)
    yield
    jax.config.update("jax_enable_x64", False)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_the_demo_shows_progress_a_summary_and_a_figure():
    result = run("demo")
    assert result.exit_code == 0 and "Running SAEM" in result.stderr
    assert float(re.search(r"from the plant: (\S+)", result.stdout)[1]) > 0.96
    assert plt.imread("demo.png").std() > 0.05


def test_fit_reads_a_file_and_reports_in_its_names():
    result = run("fit rig.csv --input Q --output [th] --dt 0.5")
    assert result.exit_code == 0 and "q → [th], 1000 samples, dt = 0.5" in result.stdout
    assert float(re.search(r"free-run fit +(\S+)", result.stdout)[1]) == pytest.approx(
        0.9, abs=0.02
    )
    assert plt.imread("rig-fit.png").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rig.csv --input x --output 1", "Its columns are 'q', '[th]'"),
        ("rig.csv --input q --output q", "same column"),
        ("rig.csv --input q --output 1 --dt 0", "dt must be"),
        ("rig.csv --input q --output 1 --figure rig.csv", "overwrite the input"),
        ("rig.csv --input q --output 1 --figure nowhere/a.png", "no folder"),
        ("absent.csv --input q --output 1", "absent.csv"),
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
