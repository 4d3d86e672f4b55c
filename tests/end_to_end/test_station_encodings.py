"""Stations whose tables are in other encodings than the federation's."""

from tests.support import images
from tests.support.processes import EXACT, wait_until

NAMES = {"Forest": "Las", "Sea": "Łąka"}
STANDING = ("stations.schedule=standing", "training.algorithm=fed3r", "model.frozen=true", "network.heartbeat_s=0.2")


def write_table(folder, encoding, count):
    images.write_folder(folder, count, list(NAMES))
    rows = "".join(f"{path.parent.name}/{path.name};{NAMES[path.parent.name]}\r\n" for path in folder.glob("*/*"))
    (folder / "labels.csv").write_bytes(f"path;label\r\n{rows}".encode(encoding))
    return folder / "labels.csv"


def test_each_station_reads_and_watches_its_table_in_its_own_encoding(federation, tmp_path):
    fed = federation(*STANDING, *EXACT, "data.classes=['Las', 'Łąka']", "data.encoding=cp1251", data=None)
    encodings = ("cp1250", "utf-16", "utf-8")
    tables = [write_table(tmp_path / encoding, encoding, 8) for encoding in encodings]
    (tmp_path / "plain.toml").touch()
    (tmp_path / "own.toml").write_text("[data]\nencoding = 'utf-16'")

    def station(number, *arguments):
        own = "--kit", f"kits/station-{number}", "--state", tmp_path / f"state-{number}"
        return fed.station(number, "--data", tables[number], "--coordinator", fed.address, *own, *arguments)

    station(0, "--config", tmp_path / "plain.toml").rejects("is not text in UTF-8", "data.encoding")
    fed.coordinator()
    station(0, "--encoding", "cp1250")
    station(1, "--config", tmp_path / "own.toml")
    station(2, "--config", tmp_path / "plain.toml")
    wait_until(lambda: any(record["aggregated"] == [0, 1, 2] for record in fed.run.records()), "an edition of all")

    write_table(tables[0].parent, "cp1250", 16)
    ledger = tmp_path / "state-0" / "ledger.csv"
    wait_until(lambda: ledger.read_text().count("statistics") > 1, "the statistics of the new rows")
