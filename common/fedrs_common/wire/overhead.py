"""What gRPC, HTTP/2 and TLS add to a message, so that the ledger counts what TCP carries.

The sizes of frames come from the specifications. Those of a call and of a connection were measured
with a byte-counting proxy, and a test holds the ledger to that proxy.
"""

_GRPC_PREFIX = 5
_HTTP2_FRAME = 9
_TLS_RECORD = 22
_RECORD_BYTES = 16 * 1024

CONNECTION_UP, CONNECTION_DOWN = 1700, 1900
CALL_UP, CALL_DOWN = 110, 110


def on_the_wire(message_bytes: int) -> int:
    body = message_bytes + _GRPC_PREFIX + _HTTP2_FRAME
    return body + _TLS_RECORD * -(-body // _RECORD_BYTES)
