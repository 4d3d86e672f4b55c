"""A standing federation's coordinator is killed at each of its writes in turn."""

import csv
import itertools
import json
import shutil
import signal

import grpc
import pytest

from fedrs_common.credentials.kits import Role
from fedrs_common.rpc import channels
from fedrs_proto.v1.control_pb2 import RollbackRequest, WithdrawRequest
from fedrs_proto.v1.control_pb2_grpc import ControlStub
from fedrs_server.store.contributions import Contributions
from tests.end_to_end.test_standing import STANDING
from tests.support import images
from tests.support.processes import PATIENCE_S, wait_until
from tests.support.replay import fresh_head, head_of, is_same_head

NAMES = ["Kiruna", "Matera"]


class Mortal:
    """Two stations with 12 images each, and their first edition. The coordinator scores, so they send no scores."""

    def __init__(self, federation, scenes, tmp_path):
        settings = ("stations.count=2", "stations.away_s=3600", "data.image_size=16", f"data.test_path={scenes}")
        self.fed = federation(*STANDING, *settings, data=None)
        self.folders = [images.write_folder(tmp_path / str(n), 4, first=100 * n) for n in range(2)]
        self.states = [tmp_path / f"state-{n}" for n in range(2)]
        self.stations = [
            self.fed.station(n, "--data", self.folders[n], "--state", self.states[n], "--name", NAMES[n])
            for n in range(2)
        ]
        self.signalled_before, self.output = [], ""
        self.start()
        self.await_edition_of(24)

    def start(self):
        self.fed.run.report.unlink(missing_ok=True)
        self.coordinator = self.fed.start("tests.support.mortal", "start", "--dashboard", "off")

    def doom(self, with_signal=signal.SIGKILL):
        """At the first write before which it has not been signalled yet."""
        (draft := self.fed.home / "doom.draft").write_text(json.dumps([with_signal, self.signalled_before]))
        draft.rename(self.fed.home / "doom")

    def bury(self):
        self.coordinator.wait()
        self.output += self.coordinator.output
        self.signalled_before.append(self.coordinator.output.partition("Signalled before ")[2].splitlines()[0])

    def await_edition_of(self, train_images):
        def is_out():
            assert self.coordinator.alive, self.coordinator.output
            assert "Refused" not in self.coordinator.output
            report, summary = self.fed.run.report, self.fed.run.summary
            is_written = report.exists() and report.stat().st_mtime_ns >= summary.stat().st_mtime_ns
            return is_written and self.fed.summary()["train_images"] == train_images

        wait_until(is_out, f"an edition of {train_images} images")

    def gain_an_image(self, number):
        (image,) = images.write_folder(self.fed.home / "new", 1, ["Sea"], first=1000 + number).rglob("*.png")
        image.rename(self.folders[0] / "Sea" / image.name)

    def uploaded(self):
        """By the coordinator's ledger, in all, and by the station's own, for each upload."""
        ours, theirs = (
            csv.DictReader((f / "ledger.csv").read_text().splitlines()) for f in (self.fed.run.path, self.states[0])
        )
        booked = sum(int(row["sent"]) for row in ours if (row["station"], row["kind"]) == ("0", "update"))
        return booked, [int(row["bytes"]) for row in theirs if row["what"] == "statistics"]

    def withdraw(self, station):
        with channels.dial(self.fed.address, self.fed.kit(Role.ADMIN), Role.COORDINATOR) as channel:
            request = WithdrawRequest(station=station)
            return ControlStub(channel).Withdraw(request, wait_for_ready=True, timeout=PATIENCE_S).round

    def roll_back(self, station):
        with channels.dial(self.fed.address, self.fed.kit(Role.ADMIN), Role.COORDINATOR) as channel:
            request = RollbackRequest(station=station)
            return ControlStub(channel).Rollback(request, wait_for_ready=True, timeout=PATIENCE_S).round


@pytest.fixture
def mortal(federation, scenes, tmp_path):
    return Mortal(federation, scenes, tmp_path)


def test_a_kill_during_an_upload_or_its_edition_refuses_nobody_and_loses_no_bytes(mortal, tmp_path):
    for write in itertools.count(1):
        booked, edition = mortal.uploaded()[0], f"Edition {mortal.fed.summary()['rounds'] + 1}:"
        mortal.doom()
        mortal.gain_an_image(write)
        wait_until(lambda edition=edition: not mortal.coordinator.alive or edition in mortal.coordinator.output)
        if not (survives := (mortal.fed.home / "doom").exists()):
            mortal.bury()
            mortal.start()
        mortal.await_edition_of(24 + write)
        now, sizes = mortal.uploaded()
        assert now - booked >= sizes[-1], mortal.signalled_before[-1]
        if survives:
            break

    for place in ("'tasks'", "state/spool/0.", "state/contributions/", "'contributions'", "checkpoint", "summary.json"):
        assert any(place in write for write in mortal.signalled_before), place
    assert "Refused" not in mortal.output
    assert len(sizes) == 1 + write, "each change of its images is sent once"
    assert sum(sizes) <= now < 1.5 * sum(sizes)
    assert [record["round"] for record in mortal.fed.run.records()] == list(range(1, 2 + write))
    assert is_same_head(
        head_of(mortal.fed.run.model), fresh_head(mortal.fed.config, mortal.folders, tmp_path / "fresh")
    )


def test_an_upload_that_a_stopping_coordinator_takes_is_in_its_ledger(mortal):
    taken = 0
    for write in itertools.count(1):
        booked = mortal.uploaded()[0]
        mortal.doom(signal.SIGTERM)
        mortal.gain_an_image(write)
        mortal.bury()
        on_disk = sum(file.stat().st_size for file in mortal.fed.run.spool.glob("0.*"))
        assert mortal.uploaded()[0] - booked >= on_disk
        taken += bool(on_disk)
        mortal.start()
        mortal.await_edition_of(24 + write)
        if "contributions" in mortal.signalled_before[-1]:
            break
    assert taken


def test_a_kill_during_a_withdrawal_leaves_nothing_of_the_station(mortal, tmp_path):
    run = mortal.fed.run
    for process in (*mortal.stations, mortal.coordinator):
        process.kill()
    kept = Contributions(run.facts, run.contributions)
    gram, digest = kept.read(kept.of(1))["statistic/gram"], kept.of(1).digest
    run.facts.close()
    head, strongest = head_of(run.model)[0, :-1], int(gram.argmax())
    traces = {
        "name": NAMES[1].encode(),
        "digest": digest.encode(),
        "declaration": digest.encode().hex().encode(),
        "statistics": gram[strongest : strongest + 1].tobytes(),
        "earlier head": head[int(abs(head).argmax()) :][:2].tobytes(),
    }

    def found():
        files = [file.read_bytes() for file in run.path.rglob("*") if file.is_file()]
        return {what for what, trace in traces.items() if any(trace in content for content in files)}

    for draft in (run.contributions / ".1.safetensors.draft", run.state / ".tmpAb12Cd"):  # Left by earlier kills.
        draft.write_bytes(gram.tobytes())
    assert found() == traces.keys()
    before, alone = (
        shutil.copytree(run.path, tmp_path / "before"),
        fresh_head(mortal.fed.config, mortal.folders[:1], tmp_path / "fresh"),
    )

    while True:
        shutil.rmtree(run.path)
        shutil.copytree(before, run.path)
        mortal.start()
        mortal.await_edition_of(24)
        mortal.doom()
        try:
            edition, survives = mortal.withdraw(1), True
        except grpc.RpcError:
            mortal.bury()
            mortal.start()
            edition, survives = mortal.withdraw(1), False
        mortal.coordinator.kill()
        assert (edition, found()) == (2, set()), mortal.signalled_before[-1]
        assert (
            len({file.suffix for file in run.versions.glob("model.[kl]*")})
            == len(list(run.state.glob("checkpoint-*")))
            == 1
        )
        assert json.loads(run.summary.read_text())["left_out"] == {"1": "withdrawn"}
        assert is_same_head(head_of(run.model), alone)
        if survives:
            break
    for place in ("'withdrawn'", "checkpoint", "model.safetensors", "os.remove state/contributions/"):
        assert any(place in write for write in mortal.signalled_before), place


def test_a_kill_during_a_rollback_leaves_it_undone_or_done_and_the_station_sends_nothing_again(mortal, tmp_path):
    run, sound = mortal.fed.run, head_of(mortal.fed.run.model)
    mortal.gain_an_image(0)
    mortal.await_edition_of(25)
    mortal.coordinator.kill()
    before = shutil.copytree(run.path, tmp_path / "before")

    def roll_back_unless_done():
        try:
            return mortal.roll_back(0)
        except grpc.RpcError as error:
            assert "has been rolled back already" in error.details()  # noqa: PT017

    while True:
        shutil.rmtree(run.path)
        shutil.copytree(before, run.path)
        mortal.start()
        mortal.await_edition_of(25)
        mortal.doom()
        try:
            survives = mortal.roll_back(0) == 3
        except grpc.RpcError:
            mortal.bury()
            mortal.start()
            survives = False
            roll_back_unless_done()
        mortal.await_edition_of(24)
        mortal.coordinator.kill()
        assert (head_of(run.model) == sound).all(), mortal.signalled_before[-1]
        assert [record["rolled_back"] for record in run.records()] == [[], [], [0]]
        if survives:
            break
    assert len(mortal.uploaded()[1]) == 2
    for place in ("'earlier contributions'", "COMMIT", "checkpoint", "model.safetensors", "os.remove state/contrib"):
        assert any(place in write for write in mortal.signalled_before), place
