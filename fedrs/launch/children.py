"""The processes of a federation on one machine, and making sure that none outlives the command."""

import ctypes
import importlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import click

from fedrs_common.process import run_warnings
from fedrs_common.process.program import PARENT_VARIABLE

_STOP_S = 10.0
_LONGEST_ERROR = 4096


@dataclass(frozen=True)
class Command:
    name: str
    program: str
    arguments: Sequence[str]


class Ending(ctypes.Structure):
    """How a child ended, as it tells its parent. One that is killed tells nothing.

    It lies in shared memory, because a pipe would cost a descriptor for each of hundreds of stations.
    """

    _fields_ = (("run_over", ctypes.c_bool), ("error", ctypes.c_wchar * _LONGEST_ERROR))
    run_over: bool
    error: str


@dataclass(frozen=True)
class Child:
    name: str
    process: BaseProcess
    log: Path
    ending: Ending

    @property
    def lost(self) -> bool:
        """Whether it has ended for any reason but the end of the run. SIGTERM, too, gives status 0."""
        status = self.process.exitcode
        return status is not None and (status != 0 or not self.ending.run_over)

    def complaint(self) -> str:
        """Return the child's own error message, if it ended with one."""
        return self.ending.error or f"It ended with status {self.process.exitcode}. See {self.log}"


@contextmanager
def running(commands: Sequence[Command], logs: Path, warnings: Path, preload: Sequence[str]) -> Iterator[list[Child]]:
    """Start each command as a process, which adds its warnings to the file `warnings`.

    Forked from a parent that has imported PyTorch, a station starts at once and shares most of its memory.
    A fork after gRPC has started can hang, so in that case, and away from Linux, each starts afresh.
    """
    fork = sys.platform == "linux" and "grpc" not in sys.modules
    for module in preload if fork else ():
        importlib.import_module(module)
    context = multiprocessing.get_context("fork") if fork else multiprocessing.get_context("spawn")
    logs.mkdir(parents=True, exist_ok=True)
    children: list[Child] = []
    try:
        for command in commands:
            log = logs / f"{command.name}.log"
            ending = context.RawValue(Ending)
            process = context.Process(target=_become, args=(command, log, warnings, ending, os.getpid()), daemon=True)
            process.start()
            children.append(Child(command.name, process, log, ending))
        yield children
    finally:
        _stop([child.process for child in children])


def _become(command: Command, log: Path, warnings: Path, ending: Ending, parent: int) -> None:
    from setproctitle import setproctitle

    # It finds the title's place from the first environment variable, so it comes before any is removed.
    setproctitle(" ".join([command.program, *command.arguments]))
    os.setpgid(0, 0)  # Ctrl-C then reaches only the parent, which stops its children in good order.
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    for name in [name for name in os.environ if name.startswith("FEDRS_")]:
        del os.environ[name]
    os.environ[PARENT_VARIABLE] = str(parent)
    with run_warnings.kept_in(warnings, station=command.name):
        _run(command, ending)


def _run(command: Command, ending: Ending) -> None:
    main = importlib.import_module(f"{command.program.replace('-', '_')}.cli").main
    try:
        ending.run_over = bool(main(command.arguments, command.program, standalone_mode=False))
    except click.ClickException as error:
        ending.error = error.format_message()[:_LONGEST_ERROR]
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit("Aborted!")


def _stop(processes: Sequence[BaseProcess]) -> None:
    # An impatient second Ctrl-C must not cut the clean-up short.
    previous = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_S
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))
        process.kill()
        process.join()
    for number, handler in previous.items():
        signal.signal(number, handler)
