"""A table gives back what was added under a key, or nothing, whatever happens to its file."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fedrs_common.errors import DamagedFileError
from fedrs_common.features.table import Table


def keys_of(numbers):
    return [f"{number:024x}" for number in numbers]


def add(table, numbers):
    table.add(keys_of(numbers), np.array([[number, -number, 1] for number in numbers], np.float32))


def held(table, among=range(10)):
    """Return the numbers that the table has, each of which must have its own array."""
    numbers = [number for number, key in zip(among, keys_of(among), strict=True) if key in table]
    if numbers:
        (arrays,) = table.select(keys_of(numbers)).read([np.arange(len(numbers))])
        assert arrays.tolist() == [[number, -number, 1] for number in numbers]
    return numbers


@pytest.fixture
def file(tmp_path):
    add(Table(tmp_path / "table"), range(10))
    return tmp_path / "table"


def test_a_selection_is_read_in_its_own_order_and_holds_no_descriptor(file):
    before = len(list(Path("/dev/fd").iterdir()))
    selection = Table(file).select(keys_of([7, 2, 7, 5]))
    batches = list(selection.read([np.array([3, 0]), np.array([1]), np.array([2])]))
    assert [batch[:, 0].tolist() for batch in batches] == [[5, 7], [2], [7]]
    assert len(list(Path("/dev/fd").iterdir())) == before


def test_a_later_array_replaces_an_earlier_one_of_its_key(file):
    Table(file).add(keys_of([3]), np.zeros((1, 3), np.float32))
    table = Table(file)
    table.keep_only(keys_of([3]))
    assert next(Table(file).select(keys_of([3])).read([np.arange(1)])).tolist() == [[0, 0, 0]]


def test_arrays_of_another_type_are_refused(file):
    with pytest.raises(TypeError):
        Table(file).add(keys_of([11]), np.zeros((1, 3), np.uint8))


@pytest.mark.slow
def test_a_write_that_is_cut_at_any_byte_loses_only_what_was_not_whole(file):
    content, counts = file.read_bytes(), []
    for length in range(len(content)):
        file.write_bytes(content[:length])
        table = Table(file)
        counts.append(len(held(table)))
        add(table, range(counts[-1], 10))
        assert file.read_bytes() == content
    assert counts == sorted(counts)
    assert set(counts) == set(range(10))


@pytest.mark.slow
def test_any_changed_bit_is_reported_once_and_costs_only_its_own_record(file, caplog):
    content = file.read_bytes()
    records_begin = len(content) - 10 * (4 + 24 + 12)
    for place in range(len(content)):
        caplog.clear()
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        assert len(held(Table(file))) == len(held(Table(file))) == (9 if place >= records_begin else 0)
        assert caplog.text.count("is damaged") == 1


def test_what_is_not_kept_leaves_the_disk(file, tmp_path):
    table = Table(file)
    table.keep_only(keys_of([1, 4, 8, 9]))
    assert held(table) == held(Table(file)) == [1, 4, 8, 9]
    add(Table(tmp_path / "fresh"), [1, 4, 8, 9])
    assert file.stat().st_size == (tmp_path / "fresh").stat().st_size


@pytest.mark.parametrize("moves", range(3))
def test_a_kill_while_records_are_moved_loses_none_that_is_kept(file, monkeypatch, moves):
    write, allowed = os.pwrite, iter(range(moves))

    def killed(descriptor, record, offset):
        if next(allowed, None) is None:
            write(descriptor, record[:30], offset)
            raise KeyboardInterrupt
        return write(descriptor, record, offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", killed)
        with pytest.raises(KeyboardInterrupt):
            Table(file).keep_only(keys_of([1, 7, 8, 9]))
    table = Table(file)
    table.keep_only(keys_of([1, 7, 8, 9]))
    assert held(Table(file)) == [1, 7, 8, 9]


@pytest.mark.parametrize("number", [0, 9])
def test_a_selection_of_a_file_that_has_changed_fails_and_gives_no_other_array(file, number):
    selection = Table(file).select(keys_of([number]))
    Table(file).keep_only(keys_of([5, 6]))
    with pytest.raises(DamagedFileError, match="changed while it was in use"):
        next(selection.read([np.arange(1)]))


def add_from_threads(file, first):
    table = Table(file)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda start: add(table, range(start, start + 5)), range(first, first + 300, 5)))
    return len(held(table, range(first, first + 300)))


@pytest.mark.slow
def test_processes_and_threads_add_at_once(tmp_path, caplog):
    with multiprocessing.get_context("forkserver").Pool(3) as pool:
        assert pool.starmap(add_from_threads, [(tmp_path / "table", first) for first in (0, 200, 400)]) == [300] * 3
    assert held(Table(tmp_path / "table"), range(700)) == list(range(700))
    assert not caplog.text
