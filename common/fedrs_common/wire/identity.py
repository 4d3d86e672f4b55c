"""Which tasks have the same answer."""

import hashlib

from fedrs_proto.v1.coordinator_pb2 import Task


def of(task: Task) -> str:
    """A name that leaves out the attempt and the deadline, so that an upload outlives both.

    Another draw under differential privacy has another `privacy_step`, and another masked sum has other terms.
    Neither noise nor a mask is therefore used in two sums.
    """
    asked = Task()
    asked.CopyFrom(task)
    asked.key, asked.seconds_left = "", 0
    for part in asked.parts:
        part.bytes = 0
    digest = hashlib.sha256(asked.SerializeToString(deterministic=True)).hexdigest()
    return f"{digest[:24]}-{step(task)}"


def step(task: Task) -> str:
    return task.secure.WhichOneof("step") or "plain"
