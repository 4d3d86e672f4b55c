"""A process's memory, as Linux reports it."""

from pathlib import Path


def _megabytes(pid, field):
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def peak_megabytes(pid):
    return _megabytes(pid, "VmHWM")


def resident_megabytes(pid):
    return _megabytes(pid, "VmRSS")
