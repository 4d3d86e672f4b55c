from fedrs_proto.v1.coordinator_pb2 import Readiness, Task
from fedrs_server.fleet import Dropped, Reach
from fedrs_server.run import cohorts
from fedrs_server.service.open_tasks import OpenTasks
from fedrs_server.service.presence import Roster


def roster_of(*stations):
    roster = Roster(heartbeat_s=5, grace_s=60)
    for station in stations:
        roster.admit(station, "first", now=0).readiness = Readiness()
    return roster


def tasks_of(*stations):
    tasks = OpenTasks(deadline_s=600)
    for station in stations:
        tasks.post(station, Task(key="a"), size_limit=0, now=0)
    return tasks


def reasons(answers):
    return {station: absence.reason for station, absence in answers.absent.items()}


def test_a_silent_station_is_offline_within_three_heartbeats_and_gone_after_its_grace():
    roster = roster_of(0)
    assert roster.live(10) == [0]
    assert roster.live(15) == []
    assert [tasks_of(0).answers(roster, now).awaited[0] for now in (10, 59, 60)] == [
        Reach.ONLINE,
        Reach.SILENT,
        Reach.GONE,
    ]


def test_a_slow_but_living_station_has_until_the_deadline():
    roster, tasks = roster_of(0, 1), tasks_of(0, 1)
    roster.contacts[1].heard = 598
    assert tasks.answers(roster, 599).awaited == {0: Reach.GONE, 1: Reach.ONLINE}
    assert reasons(tasks.answers(roster, 600)) == {0: "offline", 1: "late"}
    assert tasks.find(1, "a") is None


def test_answers_keep_their_order_of_arrival_unless_their_station_is_revoked():
    roster, tasks = roster_of(0, 1, 2), tasks_of(0, 1, 2)
    for station in (2, 0, 1):
        tasks.accept(station, answer=[station])
    tasks.exclude(0, Dropped.REVOKED)
    answers = tasks.answers(roster, 1)
    assert (list(answers.arrived), reasons(answers)) == ([2, 1], {0: "revoked"})


def test_an_id_is_taken_only_while_another_process_is_online_under_it():
    roster = roster_of(0)
    assert roster.admit(0, "second", now=1) is None
    assert roster.admit(0, "first", now=1)
    assert roster.admit(0, "second", now=20)


def test_a_cohort_follows_from_seed_round_and_attempt():
    live = list(range(100))
    cohort, withheld = cohorts.choose(0, 1, 1, live, 10, 3)
    assert (len(set(cohort)), len(withheld)) == (10, 3)
    assert set(withheld) < set(cohort)
    assert cohorts.choose(0, 1, 1, live[::-1], 10, 3) == (cohort, withheld)
    assert all(cohorts.choose(*draw, live, 10, 3)[0] != cohort for draw in ((1, 1, 1), (0, 2, 1), (0, 1, 2)))


def test_a_station_that_was_ready_can_be_drawn_for_as_long_as_it_may_be_away():
    roster = Roster(heartbeat_s=1, grace_s=10, away_s=100)
    for station in (0, 1):
        roster.admit(station, "a", 0).connected = False
    roster.enrolled.add(0)
    assert [roster.live(now) for now in (5, 99, 100)] == [[0], [0], []]
    assert [roster.reach(0, now) for now in (5, 99, 100)] == [Reach.SILENT, Reach.AWAY, Reach.GONE]


def test_a_patient_deadline_runs_only_while_its_station_is_online_and_moves_nothing():
    roster, tasks = Roster(heartbeat_s=1e6, grace_s=10, away_s=1e9), OpenTasks(deadline_s=50, patient=True)
    tasks.post(0, Task(key="train"), 1, now=0)
    roster.expect(0, 0)
    assert tasks.answers(roster, 1000).awaited == {0: Reach.AWAY}
    contact = roster.admit(0, "a", 1000)
    contact.readiness = Readiness()
    for now in range(1000, 2000, 10):
        contact.moved = now
        assert tasks.answers(roster, now).awaited == {0: Reach.ONLINE}
    late = next(now for now in range(2000, 3000) if tasks.answers(roster, now).absent)
    assert late == contact.moved + 30 + 50


def test_a_task_does_not_wait_for_ever_for_a_station_that_is_online_and_never_ready():
    roster, tasks = Roster(heartbeat_s=1e6, grace_s=10, away_s=500), OpenTasks(deadline_s=50, patient=True)
    roster.admit(0, "a", 0)
    tasks.post(0, Task(key="train"), 1, now=0)
    assert next(now for now in range(1000) if tasks.answers(roster, now).absent) == 500 + 50


def test_the_wait_that_is_shown_ends_when_the_task_is_given_up():
    roster, tasks = roster_of(0, 1), tasks_of(0, 1)
    roster.contacts[1].heard = 570
    assert [tasks.wait_left(0, roster, now, True) for now in (10, 20, 60, 70)] == [590, 40, 0, 0]
    assert tasks.wait_left(1, roster, 590, True) == 10

    roster, tasks = Roster(heartbeat_s=5, grace_s=10, away_s=100), OpenTasks(deadline_s=50, patient=True)
    roster.admit(0, "a", 0)
    tasks.post(0, Task(key="train"), 1, now=0)
    assert [tasks.wait_left(0, roster, now, True) for now in (1, 20)] == [None, 80]
    assert tasks.wait_left(0, roster, 20, False) == 0
