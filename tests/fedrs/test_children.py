"""The launcher learns how a child ended from the child itself, whatever its log holds."""

import grpc  # noqa: F401 - With it the children start afresh. A fork would write to the stderr that pytest captures.
import pytest

from fedrs.launch import children
from fedrs.launch.children import Command
from fedrs_common.addresses import free_on_loopback
from tests.support.processes import PATIENCE_S, wait_until


def ended(child):
    child.process.join(PATIENCE_S)
    assert not child.process.is_alive()
    return child


def test_only_a_child_that_was_sent_home_is_not_lost(federation, tmp_path):
    fed = federation()
    config = ["--config", str(fed.home / "federation.toml")]
    commands = [
        Command("stopped", "fedrs-data-server", ["start", *config, "--listen", free_on_loopback(1)[0]]),
        Command("data-server", "fedrs-data-server", ["start", *config]),
    ]
    with children.running(commands, tmp_path / "children", tmp_path / "warnings", []) as (stopped, sent_home):
        wait_until(lambda: stopped.log.exists() and "Serving" in stopped.log.read_text())
        assert not stopped.lost
        stopped.process.terminate()
        assert ended(stopped).process.exitcode == 0
        stopped.log.write_text("The run is over\n")
        assert stopped.lost
        assert stopped.complaint() == f"It ended with status 0. See {stopped.log}"

        for process in (fed.coordinator(), *fed.stations()):
            process.succeeds()
        ended(sent_home).log.unlink()
        assert not sent_home.lost


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--config", "Forêt\n.toml"], "There is no config file Forêt\\n.toml"), (["--listen", "x"], "'--listen'")],
)
def test_a_failed_child_hands_over_its_message_and_logs_it(tmp_path, arguments, message):
    command = Command("child", "fedrs-data-server", ["start", *arguments])
    with children.running([command], tmp_path, tmp_path / "warnings", []) as (child,):
        assert ended(child).process.exitcode == 2
        assert child.log.read_text().endswith(f"Error: {child.complaint()}\n")
        child.log.unlink()
        assert child.lost
        assert message in child.complaint()
