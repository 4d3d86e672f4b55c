"""Transfers on links that are slow, and that are there only now and then."""

import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fedrs_common import tensor_file
from fedrs_common.tensors import sha256
from fedrs_common.training import model_file
from tests.support.impatient.cli import SCALE
from tests.support.processes import PLAIN, wait_until
from tests.support.proxy import Proxy

AWAY = ("stations.away_s=600", "stations.grace_s=600")
IMPATIENT = "tests.support.impatient"


@pytest.fixture
def alone(federation, scenes):
    """One station and one round, with tensors that are sent as they are."""
    settings = ("stations.count=1", "training.rounds=1", "compression.codec=none", f"data.test_path={scenes}")
    return lambda *assignments: federation(*PLAIN, *settings, *assignments)


def spooled(fed):
    return sum(file.stat().st_size for file in fed.run.spool.glob("0.*"))


def answer_size(fed):
    return next(fed.home.glob("stations/0/transfers/answer-*")).stat().st_size


@pytest.mark.parametrize("ends", [["cut"] * 4, ["station"] * 4, ["cut", "coordinator", "cut", "cut"]], ids="-".join)
def test_an_upload_that_needs_five_contacts_sends_at_most_five_percent_more(alone, scenes, ends):
    fed = alone("data.image_size=64", "network.heartbeat_s=5", *AWAY)
    with Proxy(fed.address) as proxy:
        proxy.bytes_per_second, proxy.slowed = 250_000, ["up"]
        start = {
            "coordinator": fed.coordinator,
            "station": lambda: fed.station(0, "--coordinator", proxy.address, "--data", scenes),
        }
        running = {name: begin() for name, begin in start.items()}
        wait_until(lambda: spooled(fed))
        size = answer_size(fed)
        for contact, end in enumerate(ends, 1):
            wait_until(lambda contact=contact: spooled(fed) > size * contact / 5)
            if end == "cut":
                proxy.cut()
            else:
                if end == "coordinator":  # At this rate, the time that a process takes to die is many pieces.
                    proxy.flowing.clear()
                running[end].kill()
                proxy.flowing.set()
                assert spooled(fed) < size
                running[end] = start[end]()
        assert fed.rounds_done(1)[0]["aggregated"] == [0]
        print(f"{proxy.bytes['up'] / size - 1:.2%} more than {size} bytes, over {proxy.connections} connections")
        assert proxy.connections > 5
        assert proxy.bytes["up"] <= 1.05 * size


@pytest.mark.parametrize("victim", ["coordinator", "station"])
def test_a_download_goes_on_in_the_middle_of_a_chunk_after_a_restart_of_either_side(alone, scenes, victim):
    fed, size = alone("data.image_size=40", *AWAY), 4 * 107_500
    with Proxy(fed.address) as proxy:
        proxy.bytes_per_second, proxy.slowed = 250_000, ["down"]
        start = {
            "coordinator": fed.coordinator,
            "station": lambda: fed.station(0, "--coordinator", proxy.address, "--data", scenes),
        }
        running = {name: begin() for name, begin in start.items()}
        wait_until(lambda: proxy.bytes["down"] > size / 2)
        running[victim].kill()
        assert next(fed.home.glob("stations/0/transfers/*/model.*.partial")).stat().st_size > size / 4
        start[victim]()
        wait_until(lambda: list(fed.home.glob("stations/0/transfers/*/model.*.held")))
        assert size < proxy.bytes["down"] < 1.25 * size


@pytest.mark.parametrize("options", [[], ["--max-rate", 10**8]], ids=["in one call", "in short calls"])
def test_an_upload_that_outlasts_the_deadline_goes_on_in_the_next_attempt(alone, scenes, options):
    fed = alone("data.image_size=48", "stations.deadline_s=1.5")
    with Proxy(fed.address) as proxy:
        proxy.bytes_per_second, proxy.slowed = 200_000, ["up"]
        fed.coordinator()
        fed.station(0, "--coordinator", proxy.address, "--data", scenes, *options)
        (record,) = fed.rounds_done(1)
        assert (record["aggregated"], len(record["attempts"]) >= 2) == ([0], True)
        assert proxy.bytes["up"] < 1.05 * answer_size(fed)


def test_at_the_lowest_rate_no_connection_is_dropped_under_a_download_or_an_upload(alone, scenes):
    fed = alone("data.image_size=24")
    fed.start(IMPATIENT, "fedrs-server", "start").says("Coordinating")
    with Proxy(fed.address) as proxy:
        options = ("--coordinator", proxy.address, "--data", scenes, "--max-rate", 500 * SCALE)
        fed.start(IMPATIENT, "fedrs-client", "--id", 0, "--allow-plain-aggregation", *options)
        wait_until(lambda: fed.run.records() or proxy.connections > 2)
        assert proxy.connections == 2


def test_a_scene_that_takes_longer_than_a_ping_may_wait_is_never_queued_whole(federation, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(192, 192, 3), dtype=np.uint8)
    for name, pixels in (("Noise", noise), ("Night", noise * 0)):
        (tmp_path / "large" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "large" / name / "0.png")
    settings = ("stations.count=1", "data.image_size=192", "patches.codec=lossless", "data.test_fraction=0")
    fed = federation(*settings, f"data.test_path={tmp_path / 'large'}", data=tmp_path / "large")
    fed.coordinator().says("Coordinating")
    fed.start(IMPATIENT, "fedrs-data-server", "start").says("Serving")
    with Proxy(fed.config.network.data_server) as proxy:
        options = ("--data-server", proxy.address, "--max-rate", 500 * SCALE)
        station = fed.start(IMPATIENT, "fedrs-client", "--id", 0, *options)
        wait_until(lambda: proxy.bytes["down"] > 0.7 * noise.size)
        # The proxy has counted all that stands before a ping. Within its 120 s, the station takes in 60,000 bytes.
        sent, held = proxy.bytes["down"], sum(file.stat().st_size for file in fed.home.glob("stations/0/share/*"))
        assert sent - held < 60_000
        station.says("2 images to train on")
        assert (proxy.connections, proxy.bytes["down"] > noise.size) == (1, True)


def test_short_calls_give_the_same_model_and_the_same_raw_bytes_as_long_ones(federation, tiny_mae, tmp_path):
    fed = federation("model.name=mae", f"model.weights={tiny_mae}", "stations.count=1", "data.image_size=64")
    (tmp_path / "empty.toml").touch()

    def run(name, *options):
        servers = [fed.coordinator("--run", name), fed.data_server()]
        with Proxy(fed.address) as main, Proxy(fed.config.network.data_server) as data:
            route = ("--coordinator", main.address, "--data-server", data.address)
            apart = ("--kit", fed.kit(0).folder, "--config", tmp_path / "empty.toml", "--state", tmp_path / name)
            for process in [fed.station(0, *route, *apart, *options), *servers]:
                process.succeeds()
        raw, sent = Counter(), 0
        with (fed.home / name / "ledger.csv").open() as file:
            for row in csv.DictReader(file):
                raw[row["kind"]] += int(row["raw"])
                sent += int(row["sent"])
        assert sent == pytest.approx(sum(main.bytes.values()) + sum(data.bytes.values()), rel=0.03)
        del raw["control"]
        return raw, tensor_file.read(fed.home / name / "model.safetensors", model_file.FORMAT)[0]

    (raw, model), (short_raw, short_model) = run("long"), run("short", "--max-rate", 10**8)
    assert set(raw) == {"backbone", "model", "update", "patches"}
    assert (short_raw, sha256(short_model)) == (raw, sha256(model))
