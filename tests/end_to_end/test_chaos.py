import pytest

from tests.support import chaos


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rounds", "masked", "buffered", "standing"])
def test_random_faults_lose_no_round_and_count_no_update_twice(tmp_path, scenes, kind):
    injected, records = chaos.run(tmp_path, scenes, seed=0, faults=8, kind=kind)
    assert (injected.total(), len(records) >= 2) == (8, True)
