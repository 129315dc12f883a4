import numpy as np
import pytest
from hypothesis import given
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
        ("time (s) volts flow\n0 1 2\n1 2 3", "4 names over 3 columns"),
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
