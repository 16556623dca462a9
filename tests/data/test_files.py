import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcsim import InputError
from mcsim.data.files import DataFile, read_column, read_matrix
from mcsim.scenario import read_scenario

from support.scenarios import refusal, study_text, written

CLEAN = "x,height\n0.25,2.5\n0.5,-1\n1,1300.75\n"
VALUES = [[0.25, 2.5], [0.5, -1], [1, 1300.75]]


def file(content):
    return DataFile("d.csv", content if isinstance(content, bytes) else content.encode())


def npy(array, **options):
    np.save(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


SAVED = {
    "Windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"X","Height"\n"0,25","2,5"\n"0,5",-1\n1,"1300,75"',
    "write.csv": '"","x","height"\n"1",0.25,2.5\n"2",0.5,-1\n"7",1,1300.75\n',
    "write.csv2": '"";"x";"height"\n"1";0,25;2,5\n"2";0,5;-1\n"3";1;1300,75\n',
    "write.table": '"x" "height"\n"a" 0.25 2.5\n"b" 0.5 -1\n"c" 1 1300.75\n',
    "pandas": ",x,height\n0,0.25,2.5\n1,0.5,-1.0\n2,1.0,1300.75\n",
    "savetxt": "# x height\n2.5e-01 2.5e+00\n5e-01 -1e+00\n1e+00 1.30075e+03\n",
    "aligned": "   x    height\n0.25       2.5\n 0.5        −1\n   1   1300.75\n",
    "title": "Mesures, été 2024; essai\n\n".encode("cp1252") + CLEAN.encode(),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows and columns": "Title,,,\n,,,\n,x, height ,\n,0.25,2.5,\n,,,\n\n,0.5,-1,\n,1,1300.75,\n,,,\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_saved_otherwise_has_the_same_numbers_and_definition(content):
    assert read_matrix(file(content)).tolist() == VALUES
    assert read_column(file(content), "HEIGHT").tolist() == [2.5, -1, 1300.75]
    assert file(content).canonical == file(CLEAN).canonical


def test_another_number_or_name_is_another_definition():
    texts = CLEAN, CLEAN.replace("2.5", "2.5000000001"), CLEAN.replace("x,height", "height,x")
    assert len({file(text).canonical for text in texts}) == 3


@pytest.mark.parametrize(
    "content", ["y\n0.5\n2\n", "0.5\n2", "Title\ny\n0,5\n2\n", '"y"\n"1",0.5\n"2",2', npy([0.5, 2])]
)
def test_a_single_column(content):
    assert read_column(file(content)).tolist() == [0.5, 2]


@pytest.mark.parametrize(
    "content",
    [
        "2,1\n1,3\n",
        "2 1\n1 3",
        "A title\n2;1\n1;3",
        ",0,1\n0,2,1\n1,1,3",
        "id,a,b\na,2,1\nb,1,3",
        npy([[2, 1], [1, 3]]),
    ],
)
def test_a_matrix(content):
    assert read_matrix(file(content)).tolist() == [[2, 1], [1, 3]]


def test_other_columns_may_hold_anything():
    data = file('site,y,note\n"Lyon, Sud",1,NA\nOslo,2,\n')
    assert read_column(data, 2).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "column", "words"),
    [
        (CLEAN, "heigth", "Did you mean 'height'"),
        (CLEAN, None, "Choose one"),
        ("y,Y,y\n1,2,3", "y", "2 columns named y"),
        ("x,y\n1,2\n\n3,\n", "y", "line 4, column y: the cell is empty"),
        ("y\nNA\n1\n", None, "line 2, column y: 'NA'"),
        ("x,y\n1,inf\n", "y", "'inf'"),
        ("x\ty\n1\t1,234\n2\t12\n", "y", "'1,234' is not plainly"),
        ("x;y\n0,5;1.234\n", "y", "'1.234' is not plainly"),
        ("x;y\n0.5;1,5\n", "y", "'1,5' is not plainly"),
        ("1,5\n2,25\n3,5\n", None, "two columns, or one with decimal commas"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "y", "3 cells on line 3"),
        ("x,y\n0,5,1,5\n1,5,2,5\n", "y", "4 cells on line 2, but 2"),
        ("x,y\n", "y", "holds no numbers"),
        (b"PK\x03\x04\x14\x00\x06\x00", None, "Save it as CSV"),
        (npy([{}], allow_pickle=True), None, "Python objects"),
        (npy([1.0, 2])[:-3], None, "cut short"),
        pytest.param("\n" * 1_100_001, None, "1,100,000 lines", id="long"),
        (npy([1j]), None, "real numbers"),
        (npy([1, np.nan]), None, "'nan'"),
    ],
)
def test_what_is_ambiguous_or_missing_is_named(content, column, words):
    with pytest.raises(InputError) as caught:
        read_column(file(content), column)
    assert words in str(caught.value)


@given(st.text('01.,;\t \n"-ey#', max_size=30))
@settings(max_examples=600)
def test_any_text_gives_numbers_or_an_input_error(text):
    try:
        matrix = read_matrix(file(text))
    except InputError:
        return
    assert matrix.ndim == 2 and matrix.size and np.isfinite(matrix).all()


KEYS = {
    "signal": "{type: file, path: d.csv, column: height}",
    "design": "{type: file, path: d.csv, columns: x}",
    "n": 3,
}


def test_a_study_on_a_file_draws_the_same_data_however_that_was_saved(tmp_path):
    drawn = []
    for content in CLEAN, SAVED["write.csv2"]:
        written(tmp_path, content, "d.csv")
        task = read_scenario(written(tmp_path, study_text(**KEYS))).studies[0].cells[0].setup.prepare()
        data = task.draw(0).data()
        assert np.c_[data["x"], data["truth"]].tolist() == VALUES
        drawn.append(data["y"])
    np.testing.assert_array_equal(*drawn)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"n": 4}, "design.path: d.csv has 3 rows of numbers, on lines 2 to 4, but n is 4"),
        ({"n": 4, "design": None}, "signal.path: d.csv has 3 rows of numbers, on lines 2 to 4, but n is 4"),
        ({"design": "{type: file, path: d.csv}"}, "`columns: [x, height]`"),
        ({"signal": "{type: file, path: d.csv, column: n}"}, "signal.column: unknown column of d.csv 'n'"),
        ({"signal": "{type: file, path: large.csv}"}, "larger than the limit"),
    ],
)
def test_a_file_that_does_not_fit_the_study(keys, words, tmp_path):
    written(tmp_path, CLEAN, "d.csv")
    with (tmp_path / "large.csv").open("wb") as large:
        large.truncate(33 << 20)
    assert words in refusal(written(tmp_path, study_text(**KEYS | keys)))
