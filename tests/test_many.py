"""Chunks, devices, processes and folders, on least-squares fits of the feedback loop."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.optimize

import jaxsysid as sid

MODEL, METHOD = sid.systems.loop(), sid.IterativeLearning(sid.criteria.Squared())
RECORDS = [sid.systems.loop_record(samples=200 + 5 * i, seed=i) for i in range(20)]
SMALL = 1e4  # bytes: one member at a time


def thetas(estimates):
    return np.array([estimate.model.values["theta"] for estimate in estimates])


@pytest.fixture(scope="module")
def whole():
    return sid.fit_many(MODEL, RECORDS, METHOD)


def test_the_manuals_examples_run(example, whole):
    names = example("docs/batches.md")
    np.testing.assert_allclose(names["theta"].value, thetas(whole), atol=1e-6)
    np.testing.assert_allclose(names["found"], thetas(whole)[[0, 0]], atol=2e-3)


def test_records_of_unequal_length_agree_with_scipy(whole):
    def errors(theta, data):
        x, y = np.zeros(2), []
        for u in data.u:
            y.append(x[0])
            x = 0.8 * x[0] + 0.5 * x[1], theta @ [x[1], np.tanh(x[0]), u]
        return y - data.y

    for i in (0, 7, 19):
        expected = scipy.optimize.least_squares(errors, [0.6, -0.5, 1], args=(RECORDS[i],)).x
        np.testing.assert_allclose(thetas(whole)[i], expected, atol=2e-3)
        assert len(whole[i].weights[0]) == len(RECORDS[i].y)


def test_the_chunks_change_no_result_and_progress_counts_them(whole):
    seen = []
    small = sid.fit_many(MODEL, RECORDS, METHOD, memory=SMALL, progress=lambda *n: seen.append(n))
    np.testing.assert_allclose(thetas(small), thetas(whole), atol=1e-4)
    assert len(seen) > 3 and seen == sorted(seen) and seen[-1] == (20, 20)


def test_new_values_of_the_same_shape_compile_nothing(whole, compilations):
    others = [sid.Data(-data.u, -data.y) for data in RECORDS]
    mirrored = sid.fit_many(sid.systems.loop((0.1, 0.0, 2.0)), others, METHOD)
    assert not compilations
    np.testing.assert_allclose(thetas(mirrored), thetas(whole), atol=5e-3)


def test_a_failed_member_is_selected_away(whole):
    empty = sid.Data(RECORDS[3].u, np.nan * RECORDS[3].y)
    spoiled = sid.fit_many(MODEL, [*RECORDS[:3], empty, *RECORDS[4:]], METHOD)
    assert repr(spoiled) == "Estimates(19 OK, 1 TOO_FEW_SAMPLES)"
    with pytest.raises(sid.FitError, match="member 3"):
        spoiled.map(lambda estimate: estimate.freedom)
    rest = spoiled[spoiled.ok].map(lambda estimate: estimate.model.values["theta"])
    np.testing.assert_array_equal(rest, thetas(whole)[spoiled.ok])


def test_an_interrupted_run_resumes_past_a_torn_file(whole, tmp_path):
    def interrupt(done, total):
        if done >= 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sid.fit_many(MODEL, RECORDS, METHOD, memory=SMALL, folder=tmp_path, progress=interrupt)
    torn, *kept = sorted(tmp_path.glob("*.npz"))
    torn.write_bytes(torn.read_bytes()[:200])
    times = [path.stat().st_mtime_ns for path in kept]
    resumed = sid.fit_many(MODEL, RECORDS, METHOD, folder=tmp_path)
    assert kept and times == [path.stat().st_mtime_ns for path in kept]
    np.testing.assert_allclose(thetas(resumed), thetas(whole), atol=1e-4)
    again = sid.fit_many(MODEL, RECORDS, METHOD, folder=tmp_path)
    np.testing.assert_array_equal(thetas(again), thetas(resumed))


def test_a_folder_from_another_run_is_refused_and_left_alone(tmp_path):
    sid.fit_many(MODEL, RECORDS, METHOD, folder=tmp_path / "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    doubled = sid.StateSpace(MODEL.dynamics, lambda x, u, p: 2 * x[0], MODEL.params, MODEL.x0)
    for model, records, cause in [
        (MODEL, RECORDS[::-1], "other data"),
        (sid.systems.loop((0.0, 0.0, 1.0)), RECORDS, "other starting values"),
        (doubled, RECORDS, "other model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sid.fit_many(model, records, METHOD, folder=tmp_path / "run")
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    with pytest.raises(ValueError, match="holds other files"):
        sid.fit_many(MODEL, RECORDS, METHOD, folder=tmp_path)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="number of bytes"):
        sid.fit_many(MODEL, RECORDS, memory="2 GB")
    with pytest.raises(TypeError, match="devices must be a list"):
        sid.fit_many(MODEL, RECORDS, devices=2)
    with pytest.raises(ValueError, match="runs on the host"):
        jax.jit(lambda data: sid.fit_many(MODEL, [data]))(RECORDS[0])
    assert len(sid.fit_many(MODEL, [])) == 0


STUDY = """
import os, sys
import jax, numpy as np
task, folder, *place = sys.argv[1:]
if place:
    address, rank = place
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address,
        cluster_detection_method="deactivate", initialization_timeout=120,
    )
import jaxsysid as sid
model, method = sid.systems.loop(), sid.IterativeLearning(sid.criteria.Squared())
records = [sid.systems.loop_record(samples=200 + 5 * i, seed=i) for i in range(20)]
if task == "killed":
    sid.fit_many(model, records, method, memory=1e4, folder=folder, progress=lambda *_: os._exit(9))
ests = sid.fit_many(model, records, method, memory=1e4, folder=folder)
theta = ests.map(lambda est: est.model.values["theta"])
np.savez(f"{folder}-{jax.process_index()}", theta=theta, devices=jax.device_count())
if place:
    draws = sid.fit_many(sid.FIR(4), records[:5], key=jax.random.key(0))[4].draws
    np.save(f"{folder}-draws-{rank}", draws)
    try:
        sid.fit_many(model, records[int(rank):], method)
    except ValueError as error:
        print(error)
"""


def launch(*arguments, devices):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", STUDY, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True)


def outputs(*processes):
    try:
        return [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_a_killed_run_resumes_on_three_devices(whole, tmp_path):
    outputs(killed := launch("killed", tmp_path / "run", devices=1))
    assert killed.returncode == 9 and list(tmp_path.glob("run/*.npz"))
    outputs(launch("whole", tmp_path / "run", devices=3))
    found = np.load(tmp_path / "run-0.npz")
    assert found["devices"] == 3
    np.testing.assert_allclose(found["theta"], thetas(whole), atol=1e-4)


def test_two_processes_each_get_every_result_and_refuse_to_differ(whole, tmp_path, key):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pair = [launch("whole", tmp_path / "run", address, rank, devices=2) for rank in (0, 1)]
    draws = sid.fit_many(sid.FIR(4), RECORDS[:5], key=key)[4].draws
    for rank, output in enumerate(outputs(*pair)):
        found = np.load(tmp_path / f"run-{rank}.npz")
        assert found["devices"] == 4 and "Every process must call" in output
        np.testing.assert_allclose(found["theta"], thetas(whole), atol=1e-4)
        np.testing.assert_allclose(np.load(tmp_path / f"run-draws-{rank}.npy"), draws, atol=2e-3)
