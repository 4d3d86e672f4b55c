"""While the file `doom` exists, it counts its writes. The file has the number of the fatal one, and the signal."""

import itertools
import os
import sys
from pathlib import Path

from fedrs_common.facts import Facts
from fedrs_server import cli, coordinator

DOOM = Path("doom")


def main(arguments, program):
    run, writes, execute = Path("run").resolve(), itertools.count(1), Facts.execute

    def before(write):
        if DOOM.exists():
            fatal, signal = map(int, DOOM.read_text().split())
            if next(writes) == fatal:
                DOOM.unlink()
                print(f"Signalled before {write}", flush=True)
                os.kill(os.getpid(), signal)

    def audit(event, details):
        opens_to_write = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens_to_write or event in ("os.rename", "os.remove")) and not isinstance(details[0], int):
            path = Path(os.fsdecode(details[0])).resolve()
            if path.is_relative_to(run) and (event == "open" or path.exists()):
                before(f"{event} {path.relative_to(run)}")

    def watched(facts, statement, *values):
        if not statement.startswith(("SELECT", "BEGIN")):
            before(f"{statement.split()[0]} {values[:1]}")
        return execute(facts, statement, *values)

    coordinator._SAVE_EVERY_S = 1e6  # Nothing may rest on that.
    Facts.execute = watched
    sys.addaudithook(audit)
    cli.main(arguments, program)
