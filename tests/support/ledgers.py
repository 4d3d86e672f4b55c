"""A station's state folder with a real kit, for tests of its ledger."""

import csv

from fedrs_client.migrations import ledgers
from fedrs_client.policy import chain
from fedrs_client.policy.ledger import Ledger
from fedrs_client.store.state_folder import StateFolder
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import coordinator_pb2 as pb
from tests.support.processes import small_config

TASK = pb.Task(key="train-3", phase=pb.PHASE_TRAIN, round=3)
ADDRESS = "coordinator.example.org:7600"


def plan_of(*settings, run_id="ab"):
    config = small_config(None, "data.classes=['a', 'b', 'c']", "model.frozen=true", *settings)
    blueprint = Blueprint(name="cnn", classes=("a", "b", "c"), image_size=32, frozen=True)
    return Plan(run_id=run_id, config=config, blueprint=blueprint, width=4)


class Station:
    def __init__(self, folder, number=0):
        self.state = StateFolder(folder, number)
        self.files = chain.Files(self.state.ledger)
        self.authority = Authority.create()
        self.renew()
        with self.state.claimed():
            pass

    def renew(self, **options):
        self.kit = self.authority.issue(Party(Role.STATION, self.state.station), self.state.path, ADDRESS, **options)

    def start(self, *, own_images=True, address=ADDRESS):
        ledgers.upgrade(self.state.ledger)
        return Ledger(self.state.ledger, self.kit, address, own_images=own_images)

    def send(self, count):
        ledger, plan, before = self.start(), plan_of(), len(self.rows())
        for number in range(before, before + count):
            ledger.answer(plan, TASK, f"{number:02x}", 100 + number)
        return ledger

    def rows(self):
        with self.state.ledger.open(newline="") as text:
            return list(csv.DictReader(text))

    def rewrite(self, lines):
        self.state.ledger.write_bytes(b"".join(line + b"\n" for line in lines))

    def checked(self):
        number = self.state.station
        return chain.check(self.files, number, chain.read_head(self.files, number), self.files.lines())
