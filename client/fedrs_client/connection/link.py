"""A station's channel to one server, and the retrying that makes up for a bad link."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import grpc

from fedrs_client.connection.byte_limits import ByteLimits
from fedrs_client.connection.inbox import TaskOverError
from fedrs_client.connection.relay import Relay
from fedrs_common.config import Config
from fedrs_common.credentials.kits import Kit, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.rpc import channels, proxies
from fedrs_common.wire import pieces
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Check = Callable[..., None]
"""Raises if the work should be abandoned. Given `pause`, it first waits up to that many seconds."""

_NOT_WANTED = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT)


class Link:
    def __init__(
        self, address: str, kit: Kit, server: Role, limits: ByteLimits, on_spent: Callable[[Exception], None]
    ) -> None:
        self.address = address
        self._relay = None if limits.unlimited else Relay(address, limits, on_spent)
        if self._relay:
            self.channel = channels.dial_this_machine(self._relay.target, kit, server, self._relay.handshake_s)
        else:
            self.channel = channels.dial(address, kit, server)
        self.route = proxies.route(address)
        self.kit = kit
        self._server = server
        self.is_poor = limits.max_rate is not None
        """Whether the link is slow, has cut a transfer, or is expected to come and go."""

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()
        if self._relay:
            self._relay.close()

    @functools.cached_property
    def coordinator(self) -> CoordinatorStub:
        return CoordinatorStub(self.channel)

    def adapt_to(self, config: Config) -> None:
        """Take the link to be poor if the run expects its stations to come and go."""
        self.is_poor |= config.stations.tasks_wait

    def first_call(self, *, resuming: bool) -> int:
        """The length of a transfer's first call. A long call costs the least, and a short one loses the least."""
        return pieces.SHORTEST_CALL if self.is_poor or resuming else pieces.LONGEST_CALL

    @contextmanager
    def transferring(self) -> Iterator[None]:
        """A link that has cut one transfer may cut the next."""
        try:
            yield
        except grpc.RpcError as error:
            self.is_poor |= error.code() not in _NOT_WANTED
            raise

    def curable_cause(self, error: grpc.RpcError) -> str | None:
        """Why the server cannot be reached, if that is known and the station should wait for it to be cured."""
        return channels.server_out_of_date(error, self.address)

    def refusal(self, error: grpc.RpcError) -> FedrsError | None:
        if self.curable_cause(error) and not self.kit.expiry_message():
            return None
        if message := channels.identity_refusal(error, self.address, self.kit):
            return InputError(message)
        if error.code() == grpc.StatusCode.DATA_LOSS:
            return InputError(f"On the {self._server}: {error.details()}")
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return InputError(f"The server at {self.address} is not a {self._server} of this version of fedrs.")
        if error.code() == grpc.StatusCode.UNKNOWN and (error.details() or "").startswith("Unexpected <class"):
            return FedrsError(f"The {self._server} at {self.address} failed: {error.details()}. See its log.")
        return None

    def retry(self, attempt: Callable[[], Result], check: Check) -> Result:
        """Repeat `attempt`, which must go on from where it was cut, until it succeeds or is not wanted."""
        delays, said = channels.backoff(), ""
        while True:
            try:
                return attempt()
            except grpc.RpcError as error:
                if refusal := self.refusal(error):
                    raise refusal from None
                if error.code() in _NOT_WANTED:
                    raise TaskOverError(error.details()) from None
                silence = f"The {self._server} at {self.route} does not answer. Trying until it does."
                curable_cause = self.curable_cause(error)
                trouble = f"{curable_cause} Trying until it answers." if curable_cause else silence
                if trouble != said:
                    log.log(logging.WARNING if curable_cause else logging.INFO, "%s", trouble)
                    said = trouble
            check(pause=next(delays))
