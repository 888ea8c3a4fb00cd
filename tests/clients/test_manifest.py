import csv
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap import Edit, SetupError
from tabcap_clients import read_pairs

CLEAN = "id,before,after,Site\ngate,a/café.png,b/café.png,Orléans\n"


def read(folder, content, name="pairs.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_pairs(folder / name))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,before,after", "ID, Before ,AFTER"),
        "Gates, before and after the storm\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\r"),
        '{"ID": "gate", "before": "a/café.png", "after": "b/café.png", "Site": "Orléans"}\n\n',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, saved):
    (pair,) = read(tmp_path, saved)
    assert (pair.id, pair.before, pair.after) == ("gate", tmp_path / "a/café.png", tmp_path / "b/café.png")
    assert (pair.columns, pair.problem) == ({"Site": "Orléans"}, None)


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).map(str.strip), st.sampled_from(",;\t"))
def test_any_text_in_a_carried_column_comes_back(tmp_path_factory, text, delimiter):
    path = tmp_path_factory.getbasetemp() / "any-text.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["before", "after", "note"], ["a.png", "b.png", text]])
    assert next(read_pairs(path)).columns == {"note": text}


def test_a_file_is_found_when_the_disk_spells_its_accent_apart(tmp_path):
    on_disk = tmp_path / unicodedata.normalize("NFD", "café.png")
    on_disk.touch()
    assert read(tmp_path, "before,after\ncafé.png,b.png\n")[0].before.exists()


def test_rows_without_ids_are_named_after_their_files(tmp_path):
    pairs = read(tmp_path, "before,after\na.png,x/gate.png\nb.png,y/gate.png\na.png,yard.jpg\n")
    assert [pair.id for pair in pairs] == ["gate", "gate (2)", "yard"]


def test_a_row_joins_its_saved_edit_and_its_boxes(tmp_path):
    Edit(ignore=((0, 0, 5, 5),)).write(tmp_path / "edit.json")
    (typed,) = read(tmp_path, 'before,after,edit,focus\na.png,b.png,edit.json,"1,2,3,4; 5,6,7,8"\n')
    row = {"before": "a", "after": "b", "focus": [[1, 2, 3, 4], "5,6,7,8"], "ignore": ["0", "0", "5", "5"]}
    (scripted,) = read(tmp_path, json.dumps(row), "pairs.jsonl")
    assert typed.edit == scripted.edit == Edit(focus=((1, 2, 3, 4), (5, 6, 7, 8)), ignore=((0, 0, 5, 5),))


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("a.png,,,", "invalid_row"),
        ("a.png,b.png,,1,2,3,4", "invalid_row"),
        ("a.png,b.png,,1 2 3", "invalid_box"),
        ("a.png,b.png,gone.json,", "invalid_edit"),
    ],
)
def test_a_faulty_row_costs_only_itself(tmp_path, row, code):
    faulty, sound = read(tmp_path, f"before,after,edit,focus\n{row}\nc.png,d.png,,\n")
    assert (faulty.problem.code, faulty.origin, sound.problem) == (code, "pairs.csv, row 2", None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("old,new\na,b\n", 'columns "before" and "after", but it starts with "old,new"'),
        ("before,after\n", "lists no pairs"),
        ("id,before,after\nx,a,b\nx,c,d\n", 'rows 2 and 3 both have the id "x"'),
        ("before,after,After\na,b,c\n", '2 columns named "after"'),
        ('before,after\n"a,b\nc,d\n', "row 2.*quotation marks"),
        (b"PK\x03\x04\x00\x00", "CSV UTF-8"),
    ],
)
def test_a_manifest_that_cannot_be_understood_names_the_cause(tmp_path, content, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(("first", "second"), [("A", "B"), ("Before", "After")])
def test_a_folder_pairs_by_name_and_names_the_files_without_a_partner(tmp_path, first, second):
    files = {first: ["t10.png", "t2.PNG", "lone.png", "Thumbs.db", "._t2.png"], second: ["t10.jpg", "T2.png"]}
    for side, names in files.items():
        (tmp_path / side).mkdir()
        for name in names:
            (tmp_path / side / name).touch()
    lone, *paired = read_pairs(tmp_path)
    assert [(pair.before.name, pair.after.name) for pair in paired] == [("t2.PNG", "T2.png"), ("t10.png", "t10.jpg")]
    assert lone.problem.message == f'"{first}/lone.png" has no partner in {second}/'
