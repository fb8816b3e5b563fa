"""Files as people save them give the numbers of a clean one, or a message with the cause."""

import io
import json
import struct
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tilewalk_api.readers import read_file, table
from tilewalk_api.readers.reading import ReadOptions, identifier
from tilewalk_engine.common.faults import Fault
from tilewalk_jobs.datasets.archive import as_cells
from tilewalk_jobs.settings import Settings

LIMITS = Settings()
CLEAN = {"t": [1.0, 2.0, 3.0], "v": [0.5, -1.25, 3e-7]}


def reading(content, filename="table.txt", **options):
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return read_file(file, ReadOptions(filename=filename, **options), LIMITS)


def values(content, filename="table.txt", **options):
    variables = reading(content, filename, **options).contents.variables
    cells = json.dumps({name: as_cells(variable) for name, variable in variables.items()})
    return json.loads(cells, parse_constant=lambda word: None if word == "NaN" else float(word))


def cause(content, filename="table.txt", **options):
    with pytest.raises(Fault) as refused:
        reading(content, filename, **options)
    return refused.value.message


def codes(content, filename="table.txt", **options):
    return [warning.code for warning in reading(content, filename, **options).warnings]


SAME = {
    "commas": "t,v\n1,0.5\n2,-1.25\n3,3e-7",
    "tabs": "t\tv\n1\t0.5\n2\t-1.25\n3\t3e-7\n",
    "tabs that align": "t\t\tv\n1\t0.5\n2\t\t-1.25\n3\t3e-7\n",
    "spaces": "  t    v\n  1  0.5\n  2 -1.25  # odd\n  3\t3e-7\n",
    "decimal commas": "sep=;\nt;v\n1;0,5\n2;-1,25\n3;3,0E-07\n",
    "decimal commas and spaces": "t v\n1 0,5\n2 -1,25\n3 3e-7\n",
    "quoted decimal commas": 't,v\n1,"0,5"\n2,"-1,25"\n3,3e-7\n',
    "windows": "\ufefft,v\r\n1,0.5\r\n2,-1.25\r\n3,3e-7\r\n",
    "carriage returns": "t,v\r1,0.5\r2,-1.25\r3,3e-7\r",
    "blank rows": "\n\nt,v\n\n1,0.5\n,\n2,-1.25\n  \n3,3e-7\n,\n\n",
    "comments": "# it's \"odd, yes\nt,v\n1,0.5\n# a, b\n2,-1.25\n% c\n3,3e-7\n",
    "many comments": "# a note\n" * 2000 + "t,v\n1,0.5\n2,-1.25\n3,3e-7",
    "header after a hash": "# Some data\n#t v\n# [s] [m]\n1 0.5\n2 -1.25\n3 3e-7\n",
    "hash with its own separator": "# t v\n1,0.5\n2,-1.25\n3,3e-7\n",
    "title": "Speeds of a cart\nt,v\n1,0.5\n2,-1.25\n3,3e-7",
    "padded title": "Speeds,\nRun,7\nt,v\n1,0.5\n2,-1.25\n3,3e-7",
    "title of two words": "Cart speeds\n\nt v\n1 0.5\n2 -1.25\n3 3e-7",
    "units and a rule": "t v\n[s] [m/s]\n--- ---\n1 0.5\n2 -1.25\n3 3e-7",
    "spaces round cells": ' t , "v" \n 1 , 0.5\n2,\u00a0-1.25 \n3, "3e-7"',
    "trailing separators": "t,v\n1,0.5,\n2,-1.25,,\n3,3e-7,\n",
    "empty columns": ",t,v,\n,1,0.5,\n,2,-1.25,\n,3,3e-7,\n",
    "other spellings": "t,v\n+1.,.5\n2,\u22121.25\n03,3.0D-07\n",
    "markdown": "| t | v |\n|---|---|\n| 1 | 0.5 |\n| 2 | -1.25 |\n| 3 | 3e-7 |\n",
    "latex": "t & v \\\\\n\\hline\n1 & 0.5 \\\\\n2 & -1.25 \\\\\n3 & 3e-7\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it(name):
    assert values(SAME[name]) == CLEAN
    assert codes(SAME[name]) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",t\n0,5\n1,6", {"column_1": [0, 1], "t": [5, 6]}),
        ('"t" "v"\n"1" 5 7\n"2" 6 8', {"column_1": [1, 2], "t": [5, 6], "v": [7, 8]}),
        ('"t","v"\n"1",5,7.5\n"2",6,8', {"column_1": [1, 2], "t": [5, 6], "v": [7.5, 8]}),
        ('"t";"v"\n"a";5;7,5\n"b";NA;8', {"column_1": ["a", "b"], "t": [5, None], "v": [7.5, 8]}),
        ('"t"\n"1",5\n"2",6', {"column_1": [1, 2], "t": [5, 6]}),
        ("t\n1;5\n2;6\n3;7", {"column_1": [1, 2, 3], "t": [5, 6, 7]}),
        ('"id","v"\n"a",5,\n"b",6,', {"id": ["a", "b"], "v": [5, 6]}),
        ("y\n1,5\n2,5\n3,5", {"y": [1.5, 2.5, 3.5]}),
        ("ok,x\nTRUE,1\n,2\nfalse,3", {"ok": [True, None, False], "x": [1, 2, 3]}),
        ("y\n1,5\n2,25", {"y": [1.5, 2.25]}),
        ("a;b\n1,234;1.234,5", {"a": [1.234], "b": [1234.5]}),
        ('a,b\n"1,234.5",2', {"a": [1234.5], "b": [2]}),
        ("peak flux\n1\n2", {"peak_flux": [1, 2]}),
        ('y\n1\n""\n2', {"y": [1, None, 2]}),
        ("a\tb\tc\n\t1\t2\n3\t\t4", {"a": [None, 3], "b": [1, None], "c": [2, 4]}),
        ("a,b\nNA,null\n#N/A,1\n2,NaN", {"a": [None, None, 2], "b": [None, 1, None]}),
        ("star name\tv\nHD 1\t5\nHD 2\t6", {"star_name": ["HD 1", "HD 2"], "v": [5, 6]}),
        ('"a\nb",c\n1,"x,\n""y"""\n2,5" z', {"a_b": [1, 2], "c": ['x, "y"', '5" z']}),
        ("ok,x\nTRUE,-inf\nFALSE,1", {"ok": [True, False], "x": [-np.inf, 1]}),
        ("site,kind\nnorth,a\nsouth,b", {"site": ["north", "south"], "kind": ["a", "b"]}),
        ("id,y\na,<0.3\nb,1\nc,2", {"id": ["a", "b", "c"], "y": ["<0.3", "1", "2"]}),
        ("a,b\n#DIV/0!,1\n2,3", {"a": ["#DIV/0!", "2"], "b": [1, 3]}),
    ],
)
def test_cells(text, expected):
    assert values(text) == expected


PROSE = "A report\nwith 2 numbers: 1 5\n\nData: y x\n 1.5E0 2\n 3.5E0 4\n 5.5E0 6\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["no rows"]),
        ("t,v\n", ["no rows under"]),
        ("1,2\n3,4", ["line 1", "`columns`", "`name`"]),
        (PROSE, ["line 5", "`columns`", "`skip_rows` to 4"]),
        ("t,v\ns,m\n1,2\n3,4", ["Lines 1", "`skip_rows`"]),
        ("t,v\n1,2\n3,4\n5\n6,7", ["Line 4", "1 cell"]),
        ("t,v\n1,2\n\n3,4,5\n6,7", ["Line 4", "3 cells"]),
        ("t,v,w\n1,2\n3,4,5\n6,7,8", ["line 2", "2 cells"]),
        ("t,v\n1,0,5\n2,1,5", ["line 1", "2 cells"]),
        ("t,v,w\n1,5\n2,5", ["line 1", "3 cells"]),
        ("t v\n1 2 3\n2 4 5", ["line 1", "2 cells"]),
        ('t,v\n1,2\n3,"4\n5,6', ["line 3", "quote"]),
        ("t\tv\n1\t1,234\n2\t5,678", ["'1,234' on line 2", "`decimal`"]),
        ("t;v\n1.234;0,5", ["'0,5' on line 2", "'1.234'"]),
        ("t,v\n1,2\n\xb5,3".encode("latin-1"), ["Line 3", "UTF-8"]),
        ("t,v\n1,2".encode("utf-16"), ["Line 1", "UTF-8"]),
        ("1," * 2**20, ["Line 1", "limit"]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_table_is_refused_with_its_line(text, words):
    message = cause(text)
    assert all(word in message for word in words), message


def test_reading_options():
    assert values(PROSE, columns="y,x", skip_rows=4) == {"y": [1.5, 3.5, 5.5], "x": [2, 4, 6]}
    assert "`skip_rows` to 4" in cause(PROSE, columns="y,x")
    assert "`skip_rows` to 1" in cause("a,b\n1,2", columns="y,x")
    assert "has 2" in cause("1 2\n3 4", columns="x,y,z")
    assert values("Run,one\nt,v\n1,2", skip_rows=1) == {"t": [1], "v": [2]}
    assert values("id,y\na,none\nb,1\nc,2", skip_rows=0)["y"] == ["none", "1", "2"]
    assert values("1, 2\n3, NA", name="C") == {"C": [[1, 2], [3, None]]}
    assert values("1,5 2,5\n3,5 4,5", name="C") == {"C": [[1.5, 2.5], [3.5, 4.5]]}
    assert values("1,5\n2,5", name="C", decimal=",") == {"C": [1.5, 2.5]}
    assert "'x' on line 2" in cause("1 2\n3 x\n4 5\n6 7", name="C")
    assert values("v\tw\n1,234\t0.5", decimal=".") == {"v": [1234], "w": [0.5]}
    assert values("v;w\n1.234;0,5", decimal=",") == {"v": [1234], "w": [0.5]}
    assert "does not apply" in cause("{}", "a.json", skip_rows=1)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("x,y\n1,2\n#2,3\n4,5", "commented_row"),
        ("x,y\n1,2\n3,4\nx,y\n5,6", "text_among_numbers"),
        ("id\n5853498713190525697", "rounded"),
        ("id\n-5853498713190525697", "rounded"),
        ("x,y,site\n1,2,a\n#2,3,b\n4,5,c", "commented_row"),
        ("x y site\n1 2 a\n#2 3 b\n4 5 c", "commented_row"),
        ("x,y\n1,2,\n#2,3,\n4,5,", "commented_row"),
        ('site,y\na,1\n",2\n",3\nb,4', "joined_rows"),
        ('y,note\n1,"cloud\n2,clear\n3,seeing 2"\n4,clear', "joined_rows"),
        ("x,y\n1,-999\n2,3000\n3,NA", "placeholder"),
        ("x,mag\n1,99.99\n2,21.5", "placeholder"),
        ("x,x\n1,2", "clashing_name"),
        ("1 2 3\nx y\n1 2\n3 4", "skipped_line"),
        ("site,n\na,1\nb,2\nTotal,3", "total_row"),
        ("a;b\n1.234;5\n999;6", "thousands"),
        ("site,n\nNorth,1\nnorth.,2", "near_labels"),
        ("id,y\n007,1\n7,2", "merged_labels"),
        ("id,y\n007,1\n07,2\n8,3", "merged_labels"),
        ("t,v\n1,5,0.5\n2,6,1\n3,7,2", "row_names"),
        ('"t","v"\n"1",5,\n"2",6,', "row_names"),
    ],
)
def test_what_may_not_be_meant_draws_a_warning(text, code):
    assert code in codes(text)


@pytest.mark.parametrize(
    "text",
    [
        "id\n007\n007\n12\n0",
        "n\n3\n998\n999",
        "n\n-999\n-700\n5",
        "n\n999\n999",
        "x y z\n1 2 3\n# run 2 starts\n4 5 6",
    ],
)
def test_what_is_plainly_meant_draws_none(text):
    assert codes(text) == []


def test_flags_with_a_gap_are_flags_in_every_format():
    flags = np.ma.masked_array([True, False, False], [0, 1, 0])
    files = {
        "a.json": '{"ok": [true, null, false]}',
        "b.json": '[{"ok": true}, {}, {"ok": false}]',
        "a.csv": "ok\nTRUE\nNA\nFALSE",
        "a.xlsx": workbook(only=[["ok", "y"], [True, 1], [None, 2], [False, 3]]),
        "a.npz": saved(np.savez, ok=flags.toflex()),
    }
    for filename, content in files.items():
        assert json.dumps(values(content, filename)["ok"]) == "[true, null, false]", filename


def test_other_formats_warn_as_tables_do():
    labels = [2**60 + 1, 2**60 + 2]
    assert codes(saved(np.savez, id=labels), "a.npz") == ["rounded"]
    assert codes(json.dumps({"id": [None, *labels], "n": labels[0]}), "a.json") == ["rounded"] * 2
    assert codes(saved(np.savez, mass=[2e30, np.inf], n=[2**60], none=[]), "a.npz") == []
    assert codes(saved(np.save, [[1, -9999]]), "a.npy") == ["placeholder"]
    assert codes("1 2\n3 -999", name="C") == ["placeholder"]
    rows = [["id", "y"], ["a", 1], ["# a note"], ["b", 3]]
    assert codes(workbook(only=rows), "a.xlsx") == []
    assert codes(workbook(only=[*rows, ["# 4", 5]]), "a.xlsx") == ["commented_row"]


def test_text_that_first_shows_in_a_later_block(monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_ROWS", 3)
    text = "x,y\n" + "1,2.50\n" * 7 + "1,<3\n"
    assert values(text) == {"x": [1] * 8, "y": ["2.50"] * 7 + ["<3"]}
    assert "line 9" in reading(text).warnings[0].message


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([",", "\t", "  ", ";"]),
)
def test_every_digit_survives(rows, separator):
    text = "\n".join(separator.join(map(str, row)) for row in [("a", "b"), *rows])
    found = values(text.replace(".", ",") if separator == ";" else text)
    assert list(zip(found["a"], found["b"], strict=True)) == rows


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("Flux (Jy)", "Flux_Jy"),
        ("39Ar/40Ar", "_39Ar_40Ar"),
        ("lambda", "lambda_"),
        (" B-V ", "B_V"),
        ("__x_", "__x_"),
        ("\u00b5m", "\u03bcm"),
        ("%", ""),
    ],
)
def test_the_rule_for_names(heading, name):
    assert identifier(heading) == name


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_workbooks():
    rows = [
        ["A title"],
        [],
        [None, "t", "v"],
        *([None, *r] for r in zip(*CLEAN.values(), strict=True)),
    ]
    other = [["day", "ok", "sum"], [date(2024, 2, 1), True, "=1+1"]]
    content = workbook(empty=[], first=rows, second=other)
    assert values(content, "a.XLSX") == CLEAN
    assert codes(content, "a.xlsx") == ["other_sheets"]
    expected = {"day": ["2024-02-01 00:00:00"], "ok": [True], "sum": [None]}
    assert values(content, "a.xlsx", sheet="second") == expected
    assert "'first'" in cause(content, "a.xlsx", sheet="third")
    assert "not an .xlsx" in cause(content[:-30], "a.xlsx")


def test_json():
    stan = '\ufeff{"N": 2, "x.y": [[1, null]], "top": ["Inf", 1], "about": {"a": 1}}'
    assert values(stan, "a.json") == {"N": 2, "x_y": [[1, None]], "top": [np.inf, 1]}
    assert codes(stan, "a.json") == ["skipped_key"]
    assert values(pd.DataFrame(CLEAN).to_json(orient="records"), "a.json") == CLEAN
    tuples = '{"t": [{"1": 5, "2": [1, 2]}, {"1": 6, "2": [3, 4]}]}'
    assert values(tuples, "a.json") == {"t.1": [5, 6], "t.2": [[1, 2], [3, 4]]}
    assert values("[1, 2]", "a.json", name="y") == {"y": [1, 2]}
    assert "line 2" in cause('{"a": 1,\n "b": }', "a.json")
    assert "ragged" in cause('{"a": [[1], [1, 2]]}', "a.json")
    assert "duplicate" in cause('{"a": 1, "a": 2}', "a.json")
    assert "JSON" in cause("[" * 100_000, "a.json")


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def test_numpy_files():
    matrix = np.asfortranarray(np.array(list(CLEAN.values()), ">f8").T)
    assert values(saved(np.save, matrix), "my cov.npy") == {"my_cov": matrix.tolist()}
    assert values(saved(np.save, matrix), "a.npy", columns="t,v") == CLEAN
    assert values(saved(np.save, pd.DataFrame(CLEAN).to_records(index=False)), "a.npy") == CLEAN
    content = saved(np.savez_compressed, n=3, site=np.array([b"a", b""]), ok=[True])
    assert values(content, "a.npz") == {"n": 3, "site": ["a", None], "ok": [True]}
    assert "complex" in cause(saved(np.save, [1j]), "a.npy")
    assert "cut short" in cause(saved(np.save, matrix)[:-8], "a.npy")
    assert "cut short" in cause(content[:-30], "a.npz")


def test_pickles_and_false_sizes_are_refused_from_the_header():
    assert "pickled" in cause(saved(np.savez, a=np.array({"x": 1})), "a.npz")
    assert "pickle" in cause(b"", "a.pkl")
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000)}"
    assert "limit" in cause(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header, "a.npy")
