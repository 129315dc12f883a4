import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsysid as sid

CLEAN = "time,volts,flow\n0,1.5,-2.25\n1,2,1e-3\n2,0.25,4\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "aligned": CLEAN.replace(",", "    ").replace("\n", "\n  ").encode(),
    "decimal commas": SEMICOLONS.encode(),
    "decimal commas and tabs": SEMICOLONS.replace(";", "\t").encode(),
    "decimal commas, aligned": SEMICOLONS.replace(";", "   ").encode(),
    "units in the names": CLEAN.replace("volts,flow", "volts (V),flow [l/s]").encode(),
    "aligned with units": CLEAN.replace(",", " ").replace("time", "time (s)").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": ("Prüfstand 3, 20 °C\n" + CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "title": ("Rig 4\nlogged 2024-05-01, by night\n\n" + CLEAN).encode(),
    "total row": (CLEAN + "Total,3.75,1.751\n").encode(),
    "numpy header": ("# " + CLEAN.replace(",", " ")).encode(),
    "units": CLEAN.replace("flow\n", "flow\ns,V,l/s\n").encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "case and spaces": CLEAN.replace("volts,flow", ' "VOLTS", Flow ').encode(),
    "dates": CLEAN.replace("\n", "\n2024-05-01 10:00:0", 3).encode(),
}


def read(tmp_path, content, u="volts", y="flow"):
    path = tmp_path / "rig.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return sid.read(path, u, y)


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(tmp_path, name):
    data = read(tmp_path, VARIANTS[name])
    assert (data.u.tolist(), data.y.tolist()) == ([1.5, 2, 0.25], [-2.25, 0.001, 4])
    assert data.dt == 1


@pytest.mark.parametrize(
    ("content", "u"),
    [
        ("phase,volts,flow\nstep1,1,2\nstep1,2,3\nrest,3,4\n", "volts"),
        ("volts,flow,a,b\n1,2,warm\n2,3,7,8\n3,4,7,8\n", "volts"),
        ("volts\n1\n2\n3\n", "volts"),
        ("when,volts\n2024-05-01 10:00:00,1\n2024-05-01 10:00:01,2\n2024-05-01 10:00:02,3", 1),
        ("0,1\n1.0,2\n2.0,3\n3.0,4\n", 0),
    ],
)
def test_no_row_is_lost_or_gained(tmp_path, content, u):
    assert read(tmp_path, content, u, None).u.tolist() == [1, 2, 3]


def test_columns_go_by_position_too(tmp_path):
    assert read(tmp_path, CLEAN, 1, "2").names == ("volts", "flow")
    assert read(tmp_path, CLEAN.partition("\n")[2], 1, 2).u.tolist() == [1.5, 2, 0.25]


def test_an_empty_output_is_a_missing_sample(tmp_path):
    data = read(tmp_path, "volts,flow\n1,\n2,NaN\n3,5\n4,#N/A\n5,6\n")
    np.testing.assert_array_equal(
        [data.u, data.y], [[1, 2, 3, 4, 5], [np.nan, np.nan, 5, np.nan, 6]]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("volts", "amps"), "no column 'volts'.*'time', 'amps', 'flow'"),
        (CLEAN.replace("time", "volts"), "2 columns named"),
        (CLEAN.replace("1,2,", "1,,"), "line 3.*no finite value"),
        (CLEAN.replace("1e-3", "off"), "line 3: 'off' in 'flow'"),
        ('volts,flow\n"1,234",1\n"2,500",2\n', "decimals or thousands"),
        (CLEAN.replace("1.5", "#DIV/0!"), "line 2: '#DIV/0!' in 'volts'"),
        (CLEAN.replace("time,", ""), "2 names over 3 columns"),
        ("wall time volts flow\n0 1 2\n1 2 3", "4 names over 3 columns"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 cells under 3 names"),
        (SEMICOLONS.replace("1,5", "1.234"), "line 2.*both points and commas"),
        ("volts;flow\n1,5;999\n2,5;1.000\n", "line 3.*both points and commas"),
        ("t volts flow z\n0 1 2 3\n1 2   9\n2 3 4 5\n", "line 3 has 3 of 4 cells"),
        ('volts,flow,note\n1,2,a\n2,3,"on\n3,4,b\n4,5,c\n', "quote left open after line 2"),
        ("", "no text table"),
        ("volts,flow\n", "no text table"),
        (bytes(range(256)) * 9, "text table"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.tuples(finite, finite), min_size=1), st.sampled_from(",;\t| "))
def test_any_numbers_come_back_exactly(tmp_path_factory, rows, delimiter):
    lines = [delimiter.join(map(str, row)) for row in [("volts", "flow"), *rows]]
    data = read(tmp_path_factory.mktemp("read"), "\n".join(lines))
    assert list(zip(data.u, data.y, strict=True)) == rows


def test_several_columns_or_no_input(tmp_path):
    path = tmp_path / "rig.csv"
    path.write_text("a,b,c,d\n1,2,3,4\n5,6,,8\n")
    data = sid.read(path, ["B", "a"], [2, "d"])
    assert data.labels == (["b", "a"], ["c", "d"]) and data.u.tolist() == [[2, 1], [6, 5]]
    np.testing.assert_array_equal(data.y, [[3, 4], [np.nan, 8]])
    assert sid.read(path, None, "d").u.shape == (2, 0)


def stamped(tmp_path, stamps, name="time", **options):
    path = tmp_path / "rig.csv"
    rows = (f"{stamp};{i % 3};{i}" for i, stamp in enumerate(stamps))
    path.write_text("\n".join([f"{name};volts;flow", *rows]), encoding="utf-8")
    return sid.read(path, "volts", "flow", **options)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d/%m/%Y;%H:%M:%S.%f",
        "%d-%b-%Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
        "%M:%S.%f",
    ],
)
def test_dates_in_any_spelling_give_seconds_across_midnight(tmp_path, spelling):
    stamps = pd.date_range("2024-02-01 23:59:59", periods=12, freq="250ms").strftime(spelling)
    data = stamped(tmp_path, stamps, "day;hour" if ";" in spelling else "when")
    assert data.dt == 0.25 and data.with_unit("time") == "time (s)"


def test_numeric_stamps_give_a_round_step_in_their_own_unit(tmp_path):
    steps, rng = np.arange(200), np.random.default_rng(0)
    assert stamped(tmp_path, 1.7e9 + 0.02 * steps, "Timestamp").dt == 0.02
    assert stamped(tmp_path, 0.1 * steps + rng.uniform(-0.01, 0.01, 200), "t").dt == 0.1
    assert stamped(tmp_path, np.round(steps / 3, 1)).dt == pytest.approx(1 / 3, rel=2e-3)
    data = stamped(tmp_path, 20 * steps, "time_ms")
    assert data.dt == 20 and data.with_unit("time") == "time (ms)"
    assert stamped(tmp_path, 20 * steps, "clock", time="clock").dt == 20
    assert stamped(tmp_path, rng.normal(20, 1, 200), "T").dt == 1  # a temperature
    assert stamped(tmp_path, [4, "", "", ""], "Ts").dt == 4


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        ([0, 1, 2, 5, 6], "line 5: .*a gap of 3, where 1 is usual"),
        ([0, 1, 1, 2, 3], "line 4: .*repeats"),
        ([0, 2, 1, 3, 4], "line 4: .*out of order"),
        ([*range(0, 500, 10), *range(500, 1150, 13)], "change their pace"),
    ],
)
@pytest.mark.parametrize("name", ["Time", "t"])
def test_uneven_stamps_are_named_with_their_row(tmp_path, name, stamps, message):
    stamps = 1.7e9 + np.array(stamps)
    with pytest.raises(ValueError, match=message):
        stamped(tmp_path, stamps, name)
    assert stamped(tmp_path, stamps, name, dt=0.5, time=False).dt == 0.5


U, Y, TIME = np.array([1.5, 2, 0.25, 1]), np.array([-2.25, 0.001, 4, 2]), np.arange(4) / 10


@pytest.mark.parametrize("write", [scipy.io.savemat, lambda path, x: np.savez(path, **x)])
@pytest.mark.parametrize(
    ("content", "u", "y"),
    [
        ({"fs": 10, "Volts": U, "flow": Y[:, None]}, "volts", 1),
        ({"t": TIME, "volts": U[None], "flow": Y, "label": "rig"}, "volts", "flow"),
        ({"dt": 0.1, "log": np.column_stack([U, Y])}, 0, "log[1]"),
    ],
)
def test_mat_and_npz_files(tmp_path, write, content, u, y):
    write(path := tmp_path / f"rig.{'mat' if write is scipy.io.savemat else 'npz'}", content)
    data = sid.read(path, u, y)
    assert (data.u.tolist(), data.y.tolist(), data.dt) == (U.tolist(), Y.tolist(), 0.1)
    with pytest.raises(ValueError, match=r"no column 'amps'.*'(flow|log\[1\])'"):
        sid.read(path, "amps", y)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ValueError, match="damaged"):
        sid.read(path, u, y)


def test_structs_matrices_and_what_cannot_be_read(tmp_path):
    content = {
        "out": {"time": TIME, "u": np.c_[U, 2 * U], "y": Y},
        "wide": np.ones((2, 4)),
        "z": U[:3],
    }
    scipy.io.savemat(path := tmp_path / "rig.MAT", content, appendmat=False)
    data = sid.read(path, "out.u", "y")
    assert data.u.shape == (4, 2) and data.y.tolist() == Y.tolist() and data.dt == 0.1
    for name, message in ("wide", "Time must be the first"), ("z", "differ in length"):
        with pytest.raises(ValueError, match=message):
            sid.read(path, name, "y")
    scipy.io.savemat(path, {"a": {"t": TIME, "u": U}, "b": {"t": 5 * TIME, "u": U}}, False)
    assert sid.read(path, "b.u", None).dt == 0.5
    np.savez(path := tmp_path / "rig.npz", u=np.array([print, 1], object), y=Y[:2])
    with pytest.raises(ValueError, match="pickle"):
        sid.read(path, "u", "y")


def test_data_frames_bring_their_names_times_and_missing_values():
    index = pd.date_range("2024-05-01", periods=4, freq="100ms", tz="UTC")
    frame = pd.DataFrame({"volts": U, "flow": pd.array([1, None, 3, 4], "Int64")}, index)
    for data in sid.Data(frame[["volts"]], frame["flow"]), sid.read(frame, "VOLTS", "flow"):
        assert data.names == ("volts", "flow") and data.dt == 0.1
        np.testing.assert_array_equal([data.u, data.y], [U, [1, np.nan, 3, 4]])
    with pytest.raises(ValueError, match="another column's name"):
        sid.read(pd.DataFrame({1: U, 2: Y, 3: Y}), 1, 2)
    with pytest.raises(ValueError, match=r"Row 2 .*a gap"):
        sid.Data(U[:3], frame["flow"].iloc[[0, 1, 3]])


SCRAPS = [
    *',;\t \n"-.:e(',
    "volts",
    "flow",
    "time",
    "1",
    "2.5",
    "\n1,2,3",
    "10:00:0",
    "\x00",
    "nan",
]


@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.sampled_from(SCRAPS)), max_size=6))
@settings(max_examples=300)
def test_a_mangled_file_gives_data_or_a_message(tmp_path_factory, edits):
    text = CLEAN
    for place, scrap in edits:
        text = text[:place] + scrap + text[place:]
    try:
        data = read(tmp_path_factory.getbasetemp(), text)
    except ValueError as error:
        assert "rig.csv" in str(error)
    else:
        assert np.isfinite(data.u).all() and data.dt > 0


@pytest.mark.parametrize("time", [False, True])
def test_a_row_of_totals_needs_no_label(tmp_path, time):
    table = np.random.default_rng(0).normal(1, 1, (50, 2)).round(4)
    lines = [f"{f'{t},' * time}{u},{y}" for t, (u, y) in enumerate(table)]
    totals = "," * time + "{:.2f},{:.2f}".format(*table.sum(axis=0))
    (tmp_path / "log.csv").write_text("\n".join(["time," * time + "u,y", *lines, totals]))
    np.testing.assert_array_equal(sid.read(tmp_path / "log.csv", "u", "y").y, table[:, 1])
