import shlex
import shutil
import signal
from pathlib import Path

from tests.support.tools import ROOT, SCRIPTS, output, tool

UNIT = ROOT / "deploy" / "systemd" / "fedrs-station.service"


def settings(name):
    return [line.partition("=")[2] for line in UNIT.read_text().splitlines() if line.startswith(f"{name}=")]


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/fedrs/bin", str(SCRIPTS)))
    output(tool("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / UNIT.name)


def test_the_units_command_takes_part_and_stops_cleanly(federation, processes, tmp_path):
    fed, credentials = federation("stations.count=1"), tmp_path / "credentials"
    credentials.mkdir()
    for name, _, source in (line.partition(":") for line in settings("LoadCredential")):
        shutil.copy(fed.kit(0).folder / Path(source).name, credentials / name)
    assignments = settings("Environment")[0].replace("%d", str(credentials)).replace("%S", str(tmp_path))
    program, *arguments = shlex.split(settings("ExecStart")[0])
    station = processes.start(Path(program).name, *arguments, **dict(a.split("=") for a in assignments.split()))
    fed.data_server()
    fed.coordinator().succeeds()
    station.says("The run is over")
    station.signal(signal.SIGTERM)
    station.succeeds()
    assert fed.summary()["rounds"] == 2
