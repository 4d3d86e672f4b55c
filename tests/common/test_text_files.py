import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedrs_common import csv_files
from fedrs_common.config import layers, parse
from fedrs_common.errors import InputError
from fedrs_common.text_files import read_text

NAMES = [
    ("Łąka", "cp1250"),
    ("Forêt", "cp1252"),
    ("Лес", "cp1251"),
    ("河流", "gbk"),
    ("Sea", "utf-16"),
    ("Sea", "utf-16-le"),
]


def read(path, encoding="utf-8"):
    return read_text(path, encoding, 10_000, "a file")


@pytest.mark.parametrize(("name", "encoding"), NAMES)
def test_text_that_is_not_utf8_is_refused_until_either_cure_is_taken(tmp_path, name, encoding):
    text = f"path,label\r\n0.png,{name}\r\n"
    (tmp_path / "file").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=r"is not text in UTF-8.*data\.encoding.*save it again as UTF-8"):
        read(tmp_path / "file")
    assert read(tmp_path / "file", encoding) == text
    (tmp_path / "file").write_bytes(text.encode("utf-8-sig"))
    assert read(tmp_path / "file") == text


@pytest.mark.slow
@given(st.text().filter(lambda text: "\0" not in text))
@example("")
@example("Ëåñ")
@example("ID3,Forêt")
@example("a,b\r\n\x1a")
@example("# coding: cp1252\nname = 'Forêt'")
def test_valid_utf8_is_never_misread(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "utf8"
    file.write_bytes(text.encode())
    assert read(file) == text.removeprefix("\ufeff")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1250"])
@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "path,label".encode("utf-16")])
def test_what_is_not_text_in_the_named_encoding_is_refused(tmp_path, content, encoding):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=f"is not text in {encoding.upper()}"):
        read(tmp_path / "file", encoding)


@pytest.mark.parametrize("name", ["ANSI code page", "hex", "rot13", "undefined", "", "a\0"])
def test_a_name_that_is_no_text_encoding_is_refused(name):
    with pytest.raises(InputError, match=r"data\.encoding.*is no text encoding"):
        parse({"data": {"path": ".", "encoding": name}})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_config_that_is_not_utf8_is_refused_with_no_word_of_the_key(tmp_path, encoding):
    (tmp_path / "run.toml").write_bytes("[data]\npath = 'Forêt'".encode(encoding))
    with pytest.raises(InputError, match=r"run\.toml is not text in UTF-8\. Save it again as UTF-8\.$"):
        layers.read(tmp_path / "run.toml")


def test_a_config_is_read_as_any_text_is_and_its_paths_are_relative_to_it(tmp_path):
    text = "[model]\nstart_from = 'Forêt'\n[stations]\ncontacts = 'passes.csv'"
    (tmp_path / "run.toml").write_bytes(text.encode("utf-8-sig"))
    layer = layers.read(tmp_path / "run.toml")
    assert layer["model"]["start_from"] == str(tmp_path / "Forêt")
    assert layer["stations"]["contacts"] == str(tmp_path / "passes.csv")


def read_table(path):
    return csv_files.read_table(
        path,
        "utf-8",
        known_headings=lambda cells: cells.count("start"),
        if_unusable="Name a column start.",
        if_too_large="",
    )


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_begins_at_its_header_and_its_rows_keep_their_lines(tmp_path, separator):
    text = 'sep=_\r\nPasses_\r\nstart_note\r\n\r\n 5 _"a_b"\r\n_\r\n7\r\n'.replace("_", separator)
    (tmp_path / "table").write_bytes(text.encode())
    assert read_table(tmp_path / "table") == ((3, ["start", "note"]), [(5, ["5", f"a{separator}b"]), (7, ["7"])])


@pytest.mark.parametrize(
    ("text", "problem"), [("end\n5", "no header"), ('start\n"' + "x" * 200_000, "line 2")], ids="ab"
)
def test_a_table_that_cannot_be_used_names_the_cause_and_the_cure(tmp_path, text, problem):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=f"{problem}.*Name a column start"):
        read_table(tmp_path / "table")
