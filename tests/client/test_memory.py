import numpy as np

from fedrs_client.work.memory import MemoryStore
from fedrs_common.tensors import Tensors


def memory(value):
    return {"c": Tensors(w=np.array([value]))}


def test_state_advances_only_when_its_round_is_named_as_counted(tmp_path):
    MemoryStore(tmp_path).save_pending(2, 0, memory(2))
    assert MemoryStore(tmp_path).load(0) == {}
    MemoryStore(tmp_path).save_pending(5, 2, memory(5))
    assert MemoryStore(tmp_path).load(2) == memory(2)
    assert MemoryStore(tmp_path).load(5) == memory(5)


def test_only_three_states_are_kept(tmp_path):
    store = MemoryStore(tmp_path)
    for number, last_counted in ((1, 0), (2, 1), (3, 2), (4, 3), (5, 3)):
        store.save_pending(number, last_counted, memory(number))
    assert [int(file.stem[-2:]) for file in sorted(tmp_path.iterdir())] == [2, 3, 5]


def test_a_state_that_is_missing_or_damaged_is_not_taken_for_an_empty_one(tmp_path):
    store = MemoryStore(tmp_path)
    assert store.load(2) is None
    store.save_pending(2, 0, memory(2))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert store.load(2) is None
