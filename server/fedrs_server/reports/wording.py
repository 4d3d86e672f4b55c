"""Sizes, times and tasks in words, the same on the pages as in `status`."""

from rich.filesize import decimal

from fedrs_proto.v1.control_pb2 import OpenTask, StationStatus


def size(count: float) -> str:
    return f"{count:.0f} B" if count < 1000 else decimal(int(count))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


def sentence(text: str) -> str:
    """`str.capitalize` would turn IoU into iou."""
    return text[:1].upper() + text[1:]


def last_contact(station: StationStatus) -> str:
    if station.kit_expires:
        return f"{duration(station.silent_seconds)} ago"
    has_been_here = station.last_counted or station.name or station.bytes_up
    return "before this start" if has_been_here else "never"


def asked(task: OpenTask) -> str:
    step = f", step {task.masked_step} of 5" if task.masked_step else ""
    return f"{task.kind} round {task.round}{step}"


def task_progress(task: OpenTask) -> str:
    if task.state != "awaited":
        return task.state
    facts = [f"open {duration(task.open_seconds)}"]
    if task.bytes_received:
        facts.append(f"{size(task.bytes_received)} in")
    if task.HasField("wait_seconds"):
        facts.append(f"{duration(task.wait_seconds)} left" if task.wait_seconds else "not waited for")
    return ", ".join(facts)
