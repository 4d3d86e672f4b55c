import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedrs_common import csv_files
from fedrs_common.config import layers
from fedrs_common.errors import InputError
from fedrs_common.text_files import read_text

WESTERN = ["Forêt", "Gewässer", "Río", "Água", "Pâturage", "Città", "Sø", "Plantação", "Größe", "10 m²"]
OTHERS = [("Лес", "cp1251"), ("Річка", "cp1251"), ("Δάσος", "cp1253"), ("河流", "gbk"), ("산림", "cp949")]


def tables(name):
    for own, plain in ((1, 0), (3, 0), (1, 1), (40, 40), (1, 20_000)):
        labels = ["Sea"] * plain + [name] * own
        yield "path,label\r\n" + "".join(f"scenes/{n}.png,{label}\r\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_western_names_are_read_however_few_they_are(tmp_path, encoding):
    for text in (text for name in WESTERN for text in tables(name)):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(("name", "encoding"), OTHERS)
def test_another_script_is_refused_in_its_code_page_and_read_after_the_cure(tmp_path, name, encoding):
    for text in tables(name):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        with pytest.raises(InputError, match="Save it again as UTF-8"):
            read_text(tmp_path / "file")
        (tmp_path / "file").write_bytes(text.encode())
        assert read_text(tmp_path / "file") == text


@given(st.text())
@example("")
@example("Ëåñ")
@example("ID3,Forêt")
@example("a,b\r\n\x1a")
@example("# coding: cp1252\nname = 'Forêt'")
def test_valid_utf8_is_never_misread(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "utf8"
    file.write_bytes(text.encode())
    assert read_text(file) == text.removeprefix("\ufeff")


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "path,label".encode("utf-16")[:-1]])
def test_what_is_not_whole_text_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="is not text in UTF-8"):
        read_text(tmp_path / "file")


def test_a_config_is_read_as_any_text_is_and_its_paths_are_relative_to_it(tmp_path):
    text = "[model]\nstart_from = 'Forêt'\n[stations]\ncontacts = 'passes.csv'"
    (tmp_path / "run.toml").write_bytes(text.encode("cp1252"))
    layer = layers.read(tmp_path / "run.toml")
    assert layer["model"]["start_from"] == str(tmp_path / "Forêt")
    assert layer["stations"]["contacts"] == str(tmp_path / "passes.csv")


def read_table(path):
    def column_of_start(cells):
        return cells.index("start") if "start" in cells else None

    return csv_files.read_table(path, column_of_start, if_no_header="Name a column start.", if_too_large="")


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_begins_at_its_header_and_its_rows_keep_their_lines(tmp_path, separator):
    text = 'sep=_\r\nPasses_\r\nstart_note\r\n\r\n 5 _"a_b"\r\n_\r\n7\r\n'.replace("_", separator)
    (tmp_path / "table").write_bytes(text.encode())
    assert read_table(tmp_path / "table") == (0, [(3, ["start", "note"]), (5, ["5", f"a{separator}b"]), (7, ["7"])])


@pytest.mark.parametrize(
    ("text", "problem"), [("end\n5", "no header"), ('start\n"' + "x" * 200_000, "line 2")], ids="ab"
)
def test_a_table_that_cannot_be_used_names_the_cause_and_the_cure(tmp_path, text, problem):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=f"{problem}.*Name a column start"):
        read_table(tmp_path / "table")
