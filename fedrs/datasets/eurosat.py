"""Downloading EuroSAT (Helber, Bischke, Dengel and Borth, 2019; MIT licence; Copernicus Sentinel data)."""

import logging
import ssl
import tempfile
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
        try:
            files = _unpacked(url, sha256, scratch)
        except OSError as error:
            raise FedrsError(f"EuroSAT could not be downloaded ({error}). {by_hand}") from error
        except ValueError as error:
            raise FedrsError(
                f"The download of EuroSAT does not have SHA-256 {sha256}, so it is not used. {by_hand}"
            ) from error
        scene = min(file for file in files if file.suffix == ".jpg" and "__MACOSX" not in file.parts)
        scene.parent.parent.rename(target)


def _unpacked(url: str, sha256: str, folder: str) -> list[Path]:
    import pooch  # Slow to import, and `fedrs` imports this module whenever it is given --data.

    pooch.get_logger().setLevel(logging.WARNING)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    # The system's authorities, among which a site puts its proxy's. Left alone, requests trusts only its own.
    authorities = ssl.get_default_verify_paths().cafile or True
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        downloader = pooch.HTTPDownloader(_Bar(progress), chunk_size=1 << 16, timeout=60, verify=authorities)
        files = pooch.retrieve(url, f"sha256:{sha256}", path=folder, processor=pooch.Unzip(), downloader=downloader)
    return [Path(file) for file in files]


class _Bar:
    """A progress bar as pooch drives it. It is also what stops a download that has no end."""

    def __init__(self, progress: Progress) -> None:
        self.total = 0
        self._received = 0
        self._progress = progress
        self._task = progress.add_task("EuroSAT", total=None)

    def update(self, size: int) -> None:
        self._received += size
        if self._received > _LARGEST:
            raise OSError(f"the server sent more than {_LARGEST:,} bytes")
        self._progress.update(self._task, completed=self._received, total=self.total or None)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        self._progress.stop_task(self._task)
