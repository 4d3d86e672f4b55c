"""`fedrs-client --dry-run` shows what the ledger later lists, and leaves no trace."""

import csv
import json
import re
import shutil
from collections import defaultdict

import pytest

from fedrs_client.results import audit
from tests.support import images

CLASSES = "data.classes=['Desert', 'Forest', 'Sea']"
MASKED = "privacy.secure_aggregation=true"
ITEM = re.compile(r"^- (\w+), [^,]+, about ([\d,]+) bytes: (.*)\n((?:  .*\n)*)", re.MULTILINE)
COST = re.compile(r"It would cost (\d+) samples at most epsilon ([\d.]+) each")


@pytest.fixture
def solved(tiny_dinov2):
    model = ("model.name=dinov2-small", f"model.weights={tiny_dinov2}", "model.frozen=true", "model.pretrained=true")
    return (CLASSES, *model, "data.image_size=28", "training.algorithm=fed3r", "training.rounds=1")


def ledger_of(fed):
    """Return the first line of each kind, where the four messages of a masked sum's keys are one."""
    with (fed.home / "stations" / "0" / "ledger.csv").open(newline="") as text:
        rows = list(csv.DictReader(text))
    kinds = defaultdict(list)
    for row in rows:
        kinds[row["what"], audit.KEYS if row["what"] == "keys" else row["detail"]].append(row)
    if keys := kinds.get(("keys", audit.KEYS)):
        keys[:] = [{**keys[0], "bytes": sum(int(row["bytes"]) for row in keys[:4])}]
    return kinds


def assert_foretells(said, fed):
    listed, items = ledger_of(fed), ITEM.findall(said)
    assert sorted(what.lower() for what, *_ in items) == sorted(what for what, _ in listed), said
    for what, size, holds, notes in items:
        (key,) = [k for k in listed if k[0] == what.lower() and holds.startswith((k[1], k[1].partition(": ")[0]))]
        row = listed[key][-1]
        foretold, sent = int(size.replace(",", "")), int(row["bytes"])
        if "may compress to less" in notes:
            assert foretold / 3 < sent < foretold
        else:
            assert foretold == pytest.approx(sent, rel=0.3, abs=8), (what, holds)
        if audit.tells_of_samples(row):
            assert holds.endswith(f". {audit.protected(row).capitalize()}.")
        paid = (row["samples"], f"{float(row['epsilon']):g}") if row["epsilon"] and int(row["samples"]) else None
        assert next(iter(COST.findall(notes)), None) == paid


def files_in(folder):
    caches = ("examples", "lock")
    paths = (path for path in folder.rglob("*") if path.is_file() and path.relative_to(folder).parts[0] not in caches)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def dry_then_real(fed, *options, servers=()):
    coordinator = fed.coordinator()
    coordinator.says("Coordinating run")
    said = fed.station(0, "--dry-run", *options).succeeds()
    for process in [*fed.stations(*options), coordinator, *servers]:
        process.succeeds()
    assert_foretells(said, fed)
    return said


@pytest.mark.parametrize("masks", [(), (MASKED,)], ids=["plain", "masked"])
def test_under_noise_it_foretells_each_line_with_its_size_and_cost(federation, solved, scenes, masks):
    fed = federation(*solved, *masks, data=None)
    said = dry_then_real(fed, "--data", scenes)
    most = max(
        float(row["most"] or 0) for row in csv.DictReader((fed.home / "stations/0/ledger.csv").read_text().splitlines())
    )
    assert f"epsilon 0 so far, and none would then have spent more than {most:g}, at delta 0.00001" in said
    assert "outside the guarantee" not in said
    assert "Desert" not in said


def test_an_exact_run_shows_the_very_counts_and_that_they_are_outside_the_guarantee(federation, solved, scenes):
    fed = federation(*solved, "privacy.exact=true", data=None)
    said = dry_then_real(fed, "--data", scenes, "--allow-exact")
    assert "12 images held out and 48 to train on: Desert 16; Forest 16; Sea 16." in said
    assert "Exact counts, exact statistics and exact scores of its own images are outside the guarantee" in said


@pytest.mark.parametrize(
    "more", [(), (MASKED, "compression.codec=quantized", "compression.masked_bits=4")], ids=["wide", "narrow"]
)
def test_it_foretells_trained_rounds_under_masks(federation, scenes, more):
    said = dry_then_real(federation(CLASSES, *more, data=None), "--data", scenes)
    assert "its change to the model. Masked, not noised." in said


def test_it_foretells_the_run_of_a_station_that_is_dealt_its_images(federation):
    fed = federation("training.rounds=1")
    said = dry_then_real(fed, servers=[fed.data_server()])
    assert "from images that a data server deals" in said
    assert "outside the guarantee" not in said


def test_neither_side_keeps_a_trace_of_it(federation, solved, scenes):
    fed = federation(*solved, data=None)
    coordinator = fed.coordinator()
    coordinator.says("Coordinating run")
    said = fed.station(0, "--dry-run", "--data", scenes, "--name", "Harbour").succeeds()
    assert f"To the coordinator at {fed.address}" in said
    assert "its name 'Harbour'" in said
    assert json.loads(fed.start("fedrs-server", "status", "--json").succeeds())["stations"] == []
    fed.start("fedrs-server", "stop").succeeds()
    assert "Station 0" not in coordinator.succeeds()
    assert not fed.run.traffic(pooled=False).entries()
    assert not any(b"Harbour" in content for content in files_in(fed.run.path).values())
    kept = files_in(fed.home / "stations" / "0")
    assert kept.keys() == {"station.json", "budget.json"}
    assert json.loads(kept["budget.json"])["releases"] == 0


def test_after_a_run_it_tells_stored_batches_from_new_samples_and_changes_no_record(
    federation, solved, scenes, tmp_path
):
    fed, own = federation(*solved, data=None), shutil.copytree(scenes, tmp_path / "own")
    for process in [fed.coordinator(), *fed.stations("--data", own)]:
        process.succeeds()
    before = files_in(fed.home / "stations" / "0")

    images.write_folder(own, 3, first=1000)
    said = fed.station(0, "--dry-run", "--data", own).succeeds()
    assert f"No coordinator answers at {fed.address}, so the plan is that of a new run from federation.toml" in said
    assert "No sample would pay for it.\n  1 stored batch of 48 samples would only be sent again." in said
    assert re.search(r"\d new samples would wait", said)
    assert files_in(fed.home / "stations" / "0") == before


def test_with_no_server_up_the_federations_file_gives_what_a_dealt_station_would_send(federation):
    fed = federation("training.rounds=1")
    said = fed.station(0, "--dry-run").succeeds()
    fed.run_to_the_end()
    assert_foretells(said, fed)


def test_with_no_coordinator_and_only_a_kit_it_says_what_it_needs(federation, processes, scenes):
    fed = federation(CLASSES, data=None)
    station = processes.start("fedrs-client", "--kit", fed.kit(0).folder, "--data", scenes, "--dry-run")
    assert station.wait() == 1
    assert f"Error: No coordinator answers at {fed.address}, and a dry run needs its plan" in station.output


def test_a_plan_that_a_start_would_refuse_is_refused_in_the_same_words(federation, solved, scenes):
    fed, options = federation(*solved, data=None), ("--data", scenes, "--max-epsilon", 2)
    from_file = fed.station(0, "--dry-run", *options)
    from_file.rejects("--max-epsilon 8")
    fed.coordinator().says("Coordinating run")
    dry, real = fed.station(0, "--dry-run", *options), fed.station(1, *options)
    for station in (dry, real):
        station.rejects("--max-epsilon 8")
    assert len({station.output.splitlines()[-1] for station in (from_file, dry, real)}) == 1


def test_code_that_only_the_federations_file_names_is_not_imported(federation, scenes):
    fed = federation(CLASSES, data=None)
    (fed.home / "theirs.py").write_text("open('imported', 'w')")
    fed.edit('algorithm = "fedavg"', 'algorithm = "theirs:Algorithm"')
    fed.station(0, "--dry-run", "--data", scenes).rejects("--plugin theirs:Algorithm")
    assert not (fed.home / "imported").exists()
