"""A station is a small machine, and loads only the libraries that its run needs."""

import subprocess
import sys

from tests.support import images
from tests.support.processes import PATIENCE_S, PLAIN

# In an interpreter of its own, since the tests' fork server has imported everything.
STATION = """
import sys
from fedrs_client.cli import main
main(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""
UNUSED = {
    *("timm", "torchvision", "huggingface_hub", "rasterio", "pyarrow", "pooch"),
    *("opacus", "sklearn", "scipy", "matplotlib", "aiohttp", "prometheus_client"),
    *("fedrs", "fedrs_server", "fedrs_data_server"),
}


def test_a_station_goes_through_a_run_of_the_cnn_without_libraries_that_it_does_not_use(federation, tmp_path):
    for number, name in enumerate(images.CLASSES):  # Folders with the same file names are opened, as one may be masks.
        scenes = images.write_folder(tmp_path / "scenes", 10, [name], first=10 * number)
    settings = ("stations.count=1", "training.rounds=1", "data.classes=['Desert', 'Forest', 'Sea']")
    fed = federation(*PLAIN, *settings, data=None)
    fed.coordinator()
    command = [sys.executable, "-c", STATION, "--id", "0", "--data", scenes, "--allow-plain-aggregation"]
    station = subprocess.run(command, cwd=fed.home, capture_output=True, text=True, timeout=PATIENCE_S, check=True)
    assert (fed.home / "stations" / "0" / "report.html").exists()
    assert {"torch", "grpc", *UNUSED}.intersection(station.stdout.split()) == {"torch", "grpc"}
