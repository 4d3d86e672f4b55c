import importlib

from fedrs_common.rpc import channels
from fedrs_common.wire import pieces

SCALE = 50
_TIMES = ("keepalive_time_ms", "keepalive_timeout_ms", "ping_timeout_ms", "min_ping_interval_without_data_ms")


def main(arguments, _):
    """The first argument names the program."""
    for options in (channels.SERVER_OPTIONS, channels._CLIENT_OPTIONS):
        options[:] = [(name, value // SCALE if name.endswith(_TIMES) else value) for name, value in options]
    pieces.CALL_S /= SCALE
    program, *rest = arguments
    importlib.import_module(f"{program.replace('-', '_')}.cli").main(rest, program)
