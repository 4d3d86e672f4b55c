import random
from collections import Counter

import pytest

from fedrs_server.rounds.schedules.pacing import Pacing
from fedrs_server.store.update_buffer import Update


def test_a_step_takes_the_oldest_updates_of_different_stations():
    waiting = [Update(3, 0), Update(2, 0), Update(3, 1), Update(1, 2)]
    assert Pacing(4, 2).choose(3, waiting, [], {}) == [Update(1, 2), Update(2, 0)]
    assert Pacing(4, 2).choose(3, waiting[:2], [], {}) is None


def test_one_station_cannot_make_two_steps_in_a_row_even_if_a_step_is_one_update():
    assert Pacing(2, 1).choose(2, [Update(2, 0)], [], {0: 1}) is None
    assert Pacing(2, 1).choose(2, [Update(2, 0), Update(2, 1)], [], {0: 1}) == [Update(2, 1)]
    assert Pacing(1, 1).choose(2, [Update(2, 0)], [], {0: 1}) == [Update(2, 0)]


def test_a_step_waits_for_an_update_that_the_next_could_not_count():
    pace, fresh = Pacing(4, 2), [Update(4, 0), Update(4, 1)]
    assert pace.stalest == 4
    assert pace.choose(4, fresh, [Update(1, 3)], {}) == fresh
    assert pace.choose(5, fresh, [Update(1, 3)], {}) is None
    assert pace.choose(5, fresh, [], {}) == fresh


@pytest.mark.parametrize("seed", range(40))
def test_whatever_their_speeds_all_stations_count_within_the_bounds(seed):
    rng = random.Random(seed)
    stations = rng.randint(2, 12)
    pace = Pacing(stations, rng.randint(1, stations))
    speeds = [10 ** rng.uniform(0, 3) for _ in range(stations)]
    step, waiting, awaited, counted, last_task, shares = 1, set(), set(), {}, {}, Counter()
    while step <= 60:
        for station in range(stations):
            is_busy = any(update.station == station for update in awaited)
            if not is_busy and last_task.get(station, 0) < step and sum(u.station == station for u in waiting) < 2:
                awaited.add(Update(step, station))
                last_task[station] = step
        if chosen := pace.choose(step, waiting, awaited, counted):
            assert len({update.station for update in chosen}) == pace.per_step
            assert max(step - update.round for update in chosen) <= pace.stalest
            counted |= {update.station: step for update in chosen}
            shares.update(update.station for update in chosen)
            step += 1
            waiting, awaited = ({u for u in us - {*chosen} if not pace.is_stale(u, step)} for us in (waiting, awaited))
        else:
            assert awaited, "the run would wait for ever"
            (arrival,) = rng.choices(sorted(awaited), [speeds[update.station] for update in sorted(awaited)])
            awaited.remove(arrival)
            waiting.add(arrival)
    assert len(shares) == stations
    assert max(shares.values()) - 1 <= shares.total() * min(2 / stations, 0.5)
