"""A station holds the coordinator's plan to its own terms, and the coordinator learns why it left."""

import csv
import json

import pytest

from tests.support.processes import wait_until

CLASSES = "data.classes=['Desert', 'Forest', 'Sea']"
SOLVED = ("model.frozen=true", "training.algorithm=fed3r", "training.rounds=1")
ALONE = "stations.count=1"


def ledger(fed, station=0):
    with (fed.home / "stations" / str(station) / "ledger.csv").open(newline="") as text:
        return list(csv.DictReader(text))


def stations_in_status(fed):
    return json.loads(fed.start("fedrs-server", "status", "--json").succeeds())["stations"]


def assert_refuses(fed, coordinator, options, *phrases, station=0):
    """It exits having listed nothing, and the coordinator's log and status have its words."""
    process = fed.station(station, *options)
    process.rejects(*phrases)
    reason = process.output.splitlines()[-1].removeprefix("Error: ")
    assert ledger(fed, station) == []
    assert f"Station {station} has left: {reason}" in coordinator.output
    (row,) = [row for row in stations_in_status(fed) if row["id"] == station]
    assert (row["state"], row["activity"]) == ("offline", f"left: {reason}")


@pytest.mark.parametrize(
    ("settings", "options", "said"),
    [
        (["privacy.epsilon=9"], [], "for epsilon 9, and this station allows 8"),
        ([], ["--max-epsilon=2"], "for epsilon 8, and this station allows 2"),
        (["privacy.epsilon=8", "privacy.delta=0.01"], [], "for epsilon 8 at delta 0.01, which is"),
    ],
)
def test_a_plan_past_the_stations_epsilon_is_refused_with_nothing_spent(federation, scenes, settings, options, said):
    fed = federation(CLASSES, *SOLVED, *settings, data=None)
    assert_refuses(fed, fed.coordinator(), ["--data", scenes, *options], said, "--max-epsilon")
    assert not list((fed.home / "stations" / "0").glob("budget*"))


def test_a_station_that_raises_its_limit_spends_what_the_plan_asks(federation, scenes, tiny_dinov2):
    model = ("model.name=dinov2-small", f"model.weights={tiny_dinov2}", "model.pretrained=true", "data.image_size=28")
    fed = federation(CLASSES, *SOLVED, *model, ALONE, "privacy.epsilon=20", data=None)
    for process in [fed.coordinator(), fed.station(0, "--data", scenes, "--max-epsilon=30")]:
        process.succeeds()
    assert max(float(row["most"]) for row in ledger(fed)) == pytest.approx(20, abs=1e-3)


def test_exact_statistics_need_the_stations_flag_as_well_as_the_coordinators_key(federation, scenes):
    fed = federation(CLASSES, *SOLVED, ALONE, "privacy.exact=true", data=None)
    coordinator = fed.coordinator()
    ways = ("To send them, start this station with --allow-exact.", "remove privacy.exact and begin a new run")
    assert_refuses(fed, coordinator, ["--data", scenes], *ways)
    fed.station(0, "--data", scenes, "--allow-exact").succeeds()
    coordinator.succeeds()
    assert {(row["what"], row["noised"]) for row in ledger(fed)} >= {("statistics", "no")}


def test_the_flag_alone_takes_no_noise_off(federation, scenes):
    fed = federation(CLASSES, *SOLVED, data=None)
    fed.coordinator()
    fed.station(0, "--data", scenes, "--allow-exact").says("Ready on")
    assert [(row["what"], row["noised"]) for row in ledger(fed)] == [("declaration", "yes")]


def test_a_kit_can_allow_exact_statistics_until_a_renewal_says_otherwise(federation, scenes):
    fed = federation(CLASSES, *SOLVED, ALONE, "privacy.exact=true", data=None)
    allowed = "lets the station send statistics with no noise"
    assert allowed in fed.start("fedrs", "kit", "add", 1, "--allow-exact").succeeds()
    assert allowed in fed.start("fedrs", "kit", "renew", 1).succeeds()
    assert allowed not in fed.start("fedrs", "kit", "renew", 0).succeeds()
    fed.start("fedrs", "kit", "renew", "admin", "--allow-exact").rejects("Only stations")

    coordinator = fed.coordinator()
    assert_refuses(fed, coordinator, ["--data", scenes], "--allow-exact")
    assert_refuses(fed, coordinator, ["--data", scenes, "--max-epsilon=8"], "leave out --max-epsilon", station=1)
    fed.station(1, "--data", scenes).succeeds()
    coordinator.succeeds()

    assert allowed not in fed.start("fedrs", "kit", "renew", 1, "--refuse-exact").succeeds()
    assert not fed.kit(1).policy.allow_exact


def test_trained_rounds_on_own_images_are_masked_with_no_key_set(federation, scenes):
    fed = federation(CLASSES, "training.rounds=1", data=None)
    for process in [fed.coordinator(), *fed.stations("--data", scenes)]:
        process.succeeds()
    assert [row["masked"] for row in ledger(fed) if row["what"] in ("update", "scores")] == ["yes", "yes"]


def test_two_stations_cannot_have_masks_and_are_told_both_steps_to_plain_updates(processes):
    settings = (CLASSES, "stations.count=2", "training.algorithm=fedavg")
    init = processes.start("fedrs", "init", "two", *(f"--set={each}" for each in settings))
    init.rejects("masked by default", "Use more stations", "secure_aggregation = false", "--allow-plain-aggregation")


def test_plain_trained_updates_need_the_stations_flag(federation, scenes):
    fed = federation(CLASSES, ALONE, "training.rounds=1", "privacy.secure_aggregation=false", data=None)
    coordinator = fed.coordinator()
    assert_refuses(fed, coordinator, ["--data", scenes, "--allow-exact"], "each update", "--allow-plain-aggregation")
    fed.station(0, "--data", scenes, "--allow-plain-aggregation").succeeds()
    coordinator.succeeds()
    assert [row["masked"] for row in ledger(fed) if row["what"] == "update"] == ["no"]


def test_beside_a_data_server_only_the_station_with_its_own_folder_insists(federation, scenes):
    fed = federation(*SOLVED, "stations.count=2")
    coordinator, dealt = fed.coordinator(), [fed.data_server(), fed.station(1)]
    ways = ("set privacy.exact = true at the coordinator", "set privacy.epsilon = 8")
    assert_refuses(fed, coordinator, ["--data", scenes, "--allow-exact"], *ways)
    coordinator.says("Station 1 is ready")

    coordinator.kill()
    fed.edit("exact = false", "exact = true")
    coordinator = fed.coordinator()
    coordinator.says("Station 1 is ready")
    for process in [fed.station(0, "--data", scenes, "--allow-exact"), coordinator, *dealt]:
        process.succeeds()
    assert [{row["images"] for row in ledger(fed, station)} for station in (0, 1)] == [{"own"}, {"dealt"}]


def test_a_reason_that_comes_straight_after_an_activity_arrives_and_names_no_file(federation, tmp_path):
    fed = federation(CLASSES, data=None)
    coordinator, own = fed.coordinator(), tmp_path / "own"
    for name in ("Desert", "Airfield"):
        (own / name).mkdir(parents=True)
        (own / name / "0.png").write_bytes(b"")
    fed.station(0, "--data", own).rejects("Airfield")
    wait_until(lambda: "Station 0 is offline" in coordinator.output)
    assert "Station 0 has left: It cannot go on, and its log says why." in coordinator.output
    assert "Airfield" not in coordinator.output
