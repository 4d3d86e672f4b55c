from fedrs_proto.v1.coordinator_pb2 import Readiness, Task
from fedrs_server.rounds.schedules import sampled
from fedrs_server.service.presence import Request, Roster


def roster_of(*stations):
    roster = Roster(heartbeat_s=5, grace_s=60)
    for station in stations:
        roster.admit(station, "first", now=0).readiness = Readiness()
    return roster


def reasons(request):
    return {station: absence.reason for station, absence in request.answers.absent.items()}


def test_a_silent_station_is_offline_within_three_heartbeats_and_gone_after_its_grace():
    roster = roster_of(0)
    assert roster.live(10) == [0]
    assert roster.live(15) == []
    assert not roster.gone(0, 59)
    assert roster.gone(0, 60)


def test_a_request_waits_out_the_grace_and_not_the_deadline():
    request = Request({0: Task()}, size_limit=0, deadline=600)
    assert not request.close(roster_of(0), 59)
    assert request.close(roster_of(0), 60)
    assert reasons(request) == {0: "offline"}


def test_a_slow_but_living_station_has_until_the_deadline():
    roster, request = roster_of(0, 1), Request({0: Task(), 1: Task()}, size_limit=0, deadline=600)
    roster.seats[1].heard = 598
    assert not request.close(roster, 599)
    assert request.close(roster, 600)
    assert reasons(request) == {0: "offline", 1: "late"}


def test_an_id_is_taken_only_while_another_process_is_online_under_it():
    roster = roster_of(0)
    assert roster.admit(0, "second", now=1) is None
    assert roster.admit(0, "first", now=1)
    assert roster.admit(0, "second", now=20)


def test_a_cohort_follows_from_seed_round_and_attempt():
    live = list(range(100))
    cohort, withheld = sampled.choose(0, 1, 1, live, 10, 3)
    assert (len(set(cohort)), len(withheld)) == (10, 3)
    assert set(withheld) < set(cohort)
    assert sampled.choose(0, 1, 1, live[::-1], 10, 3) == (cohort, withheld)
    assert all(sampled.choose(*draw, live, 10, 3)[0] != cohort for draw in ((1, 1, 1), (0, 2, 1), (0, 1, 2)))
