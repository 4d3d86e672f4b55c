"""How a station's work says that it will not answer."""

from fedrs_proto.v1.coordinator_pb2 import Refusal


class DeclinedError(Exception):
    """The station will not answer this task. The reason and the detail go to the coordinator."""

    def __init__(self, reason: Refusal.Reason.ValueType, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
