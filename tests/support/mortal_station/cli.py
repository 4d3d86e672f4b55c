"""The first such write that the file `doom` does not list is fatal. A write is known by how much is on the disk."""

import json
import os
import sys
from pathlib import Path

from fedrs_client import cli


def main(arguments, program):
    signal, spared = json.loads(Path("doom").read_text())
    state = Path("stations/0").resolve()

    def audit(event, details):
        if event == "os.rename" and (path := Path(os.fsdecode(details[1])).resolve()).is_relative_to(state):
            name = str(path.relative_to(state))
            write = f"{name} after {len(list(state.glob('budget/0*.safetensors')))} releases"
            if name.startswith(("budget", "ledger-head")) and write not in spared:
                print(f"Signalled before {write}", flush=True)
                os.kill(os.getpid(), signal)

    sys.addaudithook(audit)
    cli.main(arguments, program)
