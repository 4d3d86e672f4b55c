"""Trying an input in a process of its own, which ends if it swells or spins."""

import os
import subprocess
import sys

from tests.support.processes import PATIENCE_S

_SCRIPT = """
import resource, sys
from pathlib import Path
import psutil
from fedrs_common.errors import InputError
{imports}
memory = psutil.Process().memory_info().vms + 2**30
seconds = 30 + int(sum(psutil.Process().cpu_times()))
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, 2**30))
for path in map(Path, sys.argv[1:]):
    try:
        print(repr({call}))
    except InputError as error:
        print("Refused:", " ".join(str(error).split()))
"""
# Neither allocator then reserves addresses that it does not use.
_PLAIN_ALLOCATORS = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


def capped(imports, call, *paths):
    """Evaluate `call` for each `path`, with 1 GiB and 30 s of a processor. Return a line for each: value or refusal."""
    command = [sys.executable, "-c", _SCRIPT.format(imports=imports, call=call), *paths]
    child = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | _PLAIN_ALLOCATORS, timeout=PATIENCE_S, check=False
    )
    assert child.returncode == 0, child.stdout[-500:] + child.stderr[-3000:]
    return child.stdout.splitlines()
