"""What the coordinator has said, passed from the thread that listens to the one that works."""

import threading
from collections.abc import Callable

from fedrs_proto.v1.coordinator_pb2 import Edition, Task


class RunOverError(Exception):
    """The run that the station was working on has ended or been replaced."""


class TaskOverError(Exception):
    """The task that the station was working on is not wanted any more."""


class Inbox:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._plan: str | None = None
        self._ending: str | None = None
        self._wanted: Task | None = None
        self._untaken = False
        self._edition: Edition | None = None
        self._failure: Exception | None = None

    def welcome(self, plan: str) -> None:
        with self._changed:
            if plan != self._plan:
                self._wanted, self._untaken, self._edition = None, False, None
            self._plan, self._ending = plan, None
            self._changed.notify_all()

    def assign(self, task: Task) -> None:
        with self._changed:
            self._wanted, self._untaken = task, True
            self._changed.notify_all()

    def cancel(self, key: str) -> None:
        with self._changed:
            if self._wanted is not None and self._wanted.key == key:
                self._wanted, self._untaken = None, False
            self._changed.notify_all()

    def offer(self, edition: Edition) -> None:
        with self._changed:
            self._edition = edition
            self._changed.notify_all()

    def finish(self, reason: str) -> None:
        with self._changed:
            self._edition = None
            self._ending, self._wanted, self._untaken = reason, None, False
            self._changed.notify_all()

    def fail(self, failure: Exception) -> None:
        with self._changed:
            self._failure = failure
            self._changed.notify_all()

    @property
    def ending(self) -> str | None:
        return self._ending

    def _wait(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        self._changed.wait_for(lambda: self._failure is not None or condition(), timeout)
        if self._failure is not None:
            raise self._failure

    def next_plan(self, *, even_if_over: bool) -> str:
        with self._changed:
            self._wait(lambda: self._plan is not None and (even_if_over or self._ending is None))
            return self._plan or ""

    def next_task(self, plan: str) -> Task | None:
        """Return None if there is no task but an edition to take. A task comes first, as it has a deadline."""
        with self._changed:
            self._wait(lambda: self._untaken or self._edition is not None or self._is_over(plan))
            if self._is_over(plan):
                raise RunOverError
            task, self._untaken = self._wanted if self._untaken else None, False
            return task

    def take_edition(self, plan: str) -> Edition | None:
        """The newest that has been offered since the last call."""
        with self._changed:
            if self._plan != plan:
                return None
            edition, self._edition = self._edition, None
            return edition

    def _is_over(self, plan: str) -> bool:
        return self._ending is not None or self._plan != plan

    def check(self, plan: str, task: Task | None = None, pause: float = 0.0) -> None:
        """Raise if work on `plan`, or on `task`, should stop. First wait up to `pause` seconds for that."""
        with self._changed:
            self._wait(lambda: self._is_over(plan) or (task is not None and self._wanted != task), pause)
            if self._is_over(plan):
                raise RunOverError
            if task is not None and self._wanted != task:
                raise TaskOverError
