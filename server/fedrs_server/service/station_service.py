"""The gRPC service that stations call. It translates between their messages and `Stations`."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Sequence

import grpc

from fedrs_common import coarse
from fedrs_common.algorithms import SOLVED
from fedrs_common.credentials.kits import Role, expiry_warning
from fedrs_common.protocol.plan import Plan
from fedrs_common.rpc.gate import Context, Rule, calling_station, kit_expiry
from fedrs_common.rpc.protocol_number import PROTOCOL, mismatch
from fedrs_common.tensors import Tensors
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1 import coordinator_pb2_grpc
from fedrs_server.service import transfer_service
from fedrs_server.service.stations import Connection, Stations
from fedrs_server.service.transfer_service import TransferService
from fedrs_server.service.uploads import Uploads
from fedrs_server.store.model_versions import ModelVersions

log = logging.getLogger(__name__)

RULES = {"Attend": Rule(Role.STATION), "GetPlan": Rule(Role.STATION, is_booked=False), **transfer_service.RULES}


class StationService(TransferService, coordinator_pb2_grpc.CoordinatorServicer):
    def __init__(
        self, plan: Plan, stations: Stations, versions: ModelVersions, frozen: Tensors, uploads: Uploads
    ) -> None:
        super().__init__(stations, versions, frozen, uploads)
        self._plan = plan
        self._welcome = pb.Instruction(welcome=pb.Welcome(plan=plan.to_json(), protocol=PROTOCOL))

    async def Attend(
        self, request_iterator: AsyncIterator[pb.Presence], context: Context
    ) -> AsyncIterator[pb.Instruction]:
        first = await anext(request_iterator, pb.Presence())
        connection = await self._connect(first.hello, context)
        listener = asyncio.create_task(self._listen(connection, request_iterator))
        try:
            yield self._welcome
            while (instruction := await connection.outbox.get()) is not None:
                yield instruction
            if listener.done() and (complaint := listener.result()):
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, complaint)
        finally:
            listener.cancel()
            self._stations.disconnect(connection)

    async def GetPlan(self, request: pb.PlanRequest, context: Context) -> pb.Welcome:
        return self._welcome.welcome

    async def _connect(self, hello: pb.Hello, context: Context) -> Connection:
        station, expires = calling_station(context), kit_expiry(context)
        if advice := mismatch("the coordinator", f"station {station}", hello.protocol):
            log.warning("Turning a station away: %s", advice)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, advice)
        connection = self._stations.connect(station, hello, int(expires.timestamp()))
        if connection is None:
            patience = (("patience-s", str(self._stations.roster.offline_after_s)),)
            await context.abort(
                grpc.StatusCode.ALREADY_EXISTS, f"another process is online as station {station}.", patience
            )
        if warning := expiry_warning(f"station {station}", expires):
            log.warning("%s", warning)
        return connection

    def _takes(self, groups: Sequence[pb.ClassGroup]) -> bool:
        config, listed = self._plan.config, tuple(tuple(group.classes) for group in groups)
        return not groups or (config.training.algorithm == SOLVED and coarse.are_sound(listed, config.classes))

    async def _listen(self, connection: Connection, messages: AsyncIterator[pb.Presence]) -> str:
        """Return why the station is turned away, if it is."""
        try:
            async for message in messages:
                self._stations.hear(connection, message)
                if message.readiness.run_id == self._plan.run_id:
                    if message.readiness.backbone_sha256 != self._plan.backbone_sha256:
                        return "its frozen weights are not those of this run."
                    if not re.fullmatch("[0-9a-f]{0,64}", message.readiness.holdings):  # Files are named by it.
                        return "the name of its holdings must be hexadecimal."
                    if not self._takes(message.readiness.groups):
                        return "its coarse labels must be of the run's classes, each in one at most, under fed3r."
                    self._stations.ready(connection, message.readiness)
            return ""
        finally:
            connection.outbox.put_nowait(None)
