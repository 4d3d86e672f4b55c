"""Downloading EuroSAT (Helber, Bischke, Dengel and Borth, 2019; MIT licence; Copernicus Sentinel data)."""

import hashlib
import http.client
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from fedrs_common.errors import FedrsError

NAME = "eurosat"
URL = "https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip"
SHA256 = "b4f5b234ecb7d7ff9c6cddb046543b4717c53fd6e9815be6c0e80cc614f51b90"
_LARGEST = 200_000_000


def download(target: Path, url: str = URL, sha256: str = SHA256) -> None:
    """Make `target` a folder of class folders. It appears only once it is whole and verified."""
    by_hand = f"Unpack {url} yourself, and give its folder of class folders as --data."
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch:
        archive, unpacked = Path(scratch, "archive.zip"), Path(scratch, "unpacked")
        try:
            digest = _fetch(url, archive)
        except (OSError, http.client.HTTPException) as error:
            raise FedrsError(f"EuroSAT could not be downloaded ({error}). {by_hand}") from error
        if digest != sha256:
            raise FedrsError(
                f"The download of EuroSAT has SHA-256 {digest}, not {sha256}, so it is not used. {by_hand}"
            )
        with zipfile.ZipFile(archive) as contents:
            contents.extractall(unpacked)
        scenes = (path for path in sorted(unpacked.rglob("*.jpg")) if "__MACOSX" not in path.parts)
        next(scenes).parent.parent.rename(target)


def _fetch(url: str, file: Path) -> str:
    digest, console = hashlib.sha256(), Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with (
        urllib.request.urlopen(url, timeout=60) as response,
        file.open("wb") as output,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("EuroSAT", total=response.length)
        while output.tell() < _LARGEST and (block := response.read(1 << 16)):
            digest.update(block)
            output.write(block)
            bar.advance(task, len(block))
    return digest.hexdigest()
