"""A station that speaks the real protocol over real TLS, and does only what a test tells it to."""

import queue
import secrets

import numpy as np
import torch

from fedrs_client.work.worker import WorkerSetup
from fedrs_common.credentials.kits import Role
from fedrs_common.protocol.plan import Plan
from fedrs_common.rpc import channels
from fedrs_common.rpc.protocol_number import PROTOCOL
from fedrs_common.tensors import sha256
from fedrs_common.wire import chunks
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from tests.support.processes import PATIENCE_S


class Puppet:
    def __init__(self, federation, station, name="", protocol=PROTOCOL):
        self._channel = channels.dial(federation.address, federation.kit(station), Role.COORDINATOR)
        self.stub = CoordinatorStub(self._channel)
        self._outbox = queue.SimpleQueue()
        self._outbox.put(pb.Presence(hello=pb.Hello(instance=secrets.token_hex(4), protocol=protocol, name=name)))
        self._instructions = self.stub.Attend(self._presence(), wait_for_ready=True, timeout=PATIENCE_S)
        self.plan = Plan.from_json(next(self._instructions).welcome.plan)
        self.layouts = WorkerSetup.of(self.plan, torch.device("cpu")).encodings.layouts

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._outbox.put(None)
        self._channel.close()

    def _presence(self):
        while True:
            try:
                message = self._outbox.get(timeout=0.2)
            except queue.Empty:
                message = pb.Presence()
            if message is None:
                return
            yield message

    def ready(self, **fields):
        self._outbox.put(pb.Presence(readiness=pb.Readiness(run_id=self.plan.run_id, **fields)))
        return self

    def next(self, kind="task"):
        return next(getattr(said, kind) for said in self._instructions if said.HasField(kind))

    def valid_answer(self, task):
        layout = self.layouts.answers[task.phase]
        return {name: np.full(spec.shape, spec.dtype.kind == "i", spec.dtype) for name, spec in layout.items()}

    def send(self, task, arrays, indices=None):
        encoded = chunks.encode(arrays, compress=False)
        offer = pb.Offer(task=task.key, answer=sha256(arrays))
        chosen = encoded if indices is None else [encoded[index] for index in indices]
        return self.stub.SendAnswer(pb.AnswerChunk(offer=offer, chunk=chunk) for chunk in chosen).chunks
