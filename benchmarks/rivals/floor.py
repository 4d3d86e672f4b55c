"""The floor of the speed benchmark: a model's bytes down and up again, over bare gRPC with TLS.

Usage: floor.py server|client ADDRESS KIT SHAPES_JSON STATIONS MARKS_FILE
"""

import json
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

role, address, kit, shapes, stations, marks = sys.argv[1:]
authority, certificate, key = (Path(kit, f"{name}.pem").read_bytes() for name in ("ca", "cert", "key"))
whole, rest = divmod(4 * sum(map(math.prod, json.loads(shapes))), 1 << 20)
PIECES = [bytes(1 << 20)] * whole + [bytes(rest)]


def mark():
    with Path(marks).open("a") as file:
        file.write("round\n")


if role == "server":
    everyone = threading.Barrier(int(stations), mark)

    def up(pieces, context):
        sum(map(len, pieces))
        everyone.wait()
        return b""

    methods = {
        "Down": grpc.unary_stream_rpc_method_handler(lambda request, context: iter(PIECES)),
        "Up": grpc.stream_unary_rpc_method_handler(up),
    }
    server = grpc.server(
        ThreadPoolExecutor(2 * int(stations)), [grpc.method_handlers_generic_handler("Floor", methods)]
    )
    server.add_secure_port(address, grpc.ssl_server_credentials([(key, certificate)]))
    server.start()
    server.wait_for_termination()
else:
    channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(authority))
    while True:
        sum(map(len, channel.unary_stream("/Floor/Down")(b"", wait_for_ready=True)))
        channel.stream_unary("/Floor/Up")(iter(PIECES))
