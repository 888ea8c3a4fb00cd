import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap import Change, SetupError
from tabcap.classes import Only, read_classes

NAMES = ["fork lift", "café table", "Person"]


@pytest.mark.parametrize("text", ["fork lift,café table,Person", ' "fork\xa0 lift" ; cafe\u0301 table, Person,person,'])
def test_a_typed_list_gives_each_name_once(text):
    assert read_classes(text) == NAMES


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", " \n\n", ",\r\n", "\n# a remark, of no account\n", "  # a remark\n"]),
    st.sampled_from(["", "- ", " • ", "1. ", "  12: "]),
)
def test_a_file_gives_the_same_names_however_it_was_saved(tmp_path_factory, encoding, ending, bullet):
    path = tmp_path_factory.mktemp("classes") / "yard"
    path.write_bytes("".join(bullet + name + ending for name in NAMES).encode(encoding))
    assert read_classes(str(path)) == NAMES


@pytest.mark.parametrize(
    "content",
    [
        "name,colour\nfork lift,yellow\ncafé table,\nPerson,any",
        'Our yard\n\nID;Note;Class Name\n7;"big; yellow";fork lift\n8;;café table\n9;;Person\n;;\n',
        "Class\nfork lift\ncafé table\nPerson",
        "0 fork lift\n1 café table\n2 Person",
        "1.fork lift\n2.café table\n3.Person",
        "1、fork lift\n2、café table\n3、Person",
        "fork lift\t17\ncafé table\t4\nPerson\t1",
        "fork lift，café table、Person",
    ],
)
def test_a_table_or_a_numbered_list_gives_only_its_names(content, tmp_path):
    (path := tmp_path / "yard.csv").write_text(content)
    assert read_classes(str(path)) == NAMES


def test_a_number_that_is_part_of_a_name_stays(tmp_path):
    (path := tmp_path / "port.txt").write_text("20 ft container\n40 ft container")
    assert read_classes(str(path)) == ["20 ft container", "40 ft container"]


def test_a_preset_keeps_its_name_even_beside_a_file_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "land").write_text("crane")
    assert (read_classes("land"), read_classes("cameras,crane"), read_classes("./land")) == (
        ["land"],
        ["cameras", "crane"],
        ["crane"],
    )


@pytest.mark.parametrize(
    ("text", "cause"), [("clases.txt", "no such file"), ("lists/yard", "no such file"), (" , ", "holds no names")]
)
def test_a_mistyped_file_is_not_taken_for_a_name(text, cause):
    with pytest.raises(SetupError, match=cause):
        read_classes(text)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.yaml", b"path: .\nnames: [crane]", "not a plain list"),
        ("names.txt", "crane".encode("utf-16")[:-1], "damaged"),
        ("names.txt", "\n".join(f"n{number}" for number in range(257)).encode(), "257 names; the limit is 256"),
        ("names.csv", b"crane,yellow\nvan,white", "several names or a row of a table"),
        ("names.txt", b"crane " * 12, "over 64 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_list_that_no_model_could_take_is_refused_before_any_pair(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        read_classes(str(tmp_path / name))


@pytest.mark.parametrize(
    ("option", "kept"), [("Vehicle", True), ("bus", True), ("people, buses", True), ("bu", False), ("person", False)]
)
def test_only_matches_a_whole_category_or_object(option, kept):
    change = Change(caption="a person, says the caption", box=(0, 0, 1, 1), score=1, category="vehicle", object="bus")
    assert Only.read([option]).keeps(change) is kept
