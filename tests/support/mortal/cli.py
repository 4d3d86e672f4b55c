"""While the file `doom` exists, the first write that it does not list is fatal. The file also has the signal."""

import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

from fedrs_common.facts import Facts
from fedrs_server import cli, coordinator

DOOM = Path("doom")


def main(arguments, program):
    run, writes, execute = Path("run").resolve(), Counter(), Facts.execute

    def before(write):
        if DOOM.exists():
            signal, spared = json.loads(DOOM.read_text())
            writes[kind := re.sub("[0-9a-f]{8,}", "N", write)] += 1
            if (write := f"{kind}, time {writes[kind]}") not in spared:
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
