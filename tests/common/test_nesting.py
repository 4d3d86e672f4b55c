"""Text that nests without end is refused, in a process whose memory and time are capped."""

import tomllib

import numpy as np
import pytest
from safetensors.numpy import save_file

from fedrs_common import nesting, tensor_file
from fedrs_common.errors import DamagedFileError
from tests.support.capped import capped

PAST_THE_LIMIT = "past the limit of 32 levels"
LAYERS = "from fedrs_common.config import layers"
LONG_KEY = ".".join("a" * 20_000)
DEEP_JSON = ["[" * 200_000, '{"format": 1, "a": ' + "[" * 600 + "]" * 600 + "}"]


def written(folder, texts, name="odd"):
    files = [folder / str(number) / name for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.parent.mkdir()
        file.write_text(text)
    return files


def all_refused(lines, count):
    return [line.startswith("Refused") and PAST_THE_LIMIT in line for line in lines] == [True] * count


@pytest.mark.slow
def test_a_toml_file_with_a_key_of_20000_parts_or_as_deep_a_value_is_refused(tmp_path):
    texts = [
        f"{LONG_KEY} = 1",
        f"[{LONG_KEY}]",
        f"[[{LONG_KEY}]]",
        f"a = {{ {LONG_KEY} = 1 }}",
        " . ".join(['"=,#"', "'\"'"] * 10_000) + " = 1",
        f'text = """\n"#""""\n{LONG_KEY} = 1',
        "a = " + "[" * 100 + "]" * 100,
        "a = " + "{a=" * 20_000,
    ]
    assert all_refused(capped(LAYERS, "layers.load(path)", *written(tmp_path, texts)), len(texts))


@pytest.mark.slow
def test_an_assignment_with_such_a_key_or_value_is_refused(tmp_path):
    texts = [f"{LONG_KEY}=1", f"seed={{{LONG_KEY}=1}}", "seed=" + "[" * 20_000, "seed=" + "[" * 100 + "]" * 100]
    said = capped(LAYERS, "layers.combined(assignments=[path.read_text()])", *written(tmp_path, texts))
    assert all_refused(said, len(texts))
    assert max(map(len, said)) < 200


def test_dots_and_brackets_in_strings_comments_and_numbers_are_no_nesting():
    many = ".[" * 100
    text = (
        f"""a = "\\"{many}" # {many}\nb = '{many}'\nc = '''\n'{many}'''\nd = \"\"\"\n"{many}\"\"\"\ne = {[0.5] * 100}"""
    )
    assert nesting.parse_toml(text) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (nesting.parse_json, lambda depth: "[" * depth + "]" * depth),
        (nesting.parse_toml, lambda depth: ".".join("a" * depth) + " = 1"),
    ],
)
def test_the_limit_is_32_levels(parse, text):
    assert parse(text(32))
    with pytest.raises(ValueError, match=PAST_THE_LIMIT):
        parse(text(33))


@pytest.mark.slow
def test_deep_or_vast_json_is_refused_in_a_stored_file(tmp_path):
    files = written(tmp_path, [*DEEP_JSON, ""])
    with files[-1].open("wb") as vast:
        vast.truncate(2**32)
    *deep, vast = capped("from fedrs_common import storage", "storage.read_json(path, 1)", *files)
    assert all_refused(deep, 2)
    assert "past the limit of 256 MiB" in vast


@pytest.mark.slow
def test_deep_json_is_refused_beside_weights(tmp_path):
    folders = [file.parent for file in written(tmp_path, DEEP_JSON, "config.json")]
    for folder in folders:
        (folder / "model.safetensors").touch()
    assert all_refused(capped("from fedrs_common.models import weights", "weights.locate(str(path))", *folders), 2)


@pytest.mark.parametrize("text", DEEP_JSON, ids=["endless", "parsed"])
def test_deep_json_is_refused_in_the_header_of_a_model(tmp_path, text):
    save_file({"a": np.zeros(1)}, file := tmp_path / "model.safetensors", {"fedrs": text})
    with pytest.raises(DamagedFileError, match=PAST_THE_LIMIT):
        tensor_file.read(file, 1)
    for head in (tensor_file.head_of(file), bytes(8) + text.encode()):
        with pytest.raises(DamagedFileError, match=PAST_THE_LIMIT):
            tensor_file.read_head(head, 1, file)
