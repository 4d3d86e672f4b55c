import os
import signal

from fedrs_client import cli
from fedrs_client.work.worker import Worker


def main(arguments, program):
    answer = Worker.answer

    def answer_or_die(self, task, *rest):
        if task.secure.HasField(os.environ["DIE_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)
        return answer(self, task, *rest)

    Worker.answer = answer_or_die
    cli.main(arguments, program)
