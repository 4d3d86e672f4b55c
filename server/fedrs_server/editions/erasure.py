"""Deleting all that is kept of a withdrawn station, once an edition without it is out."""

from fedrs_common import storage
from fedrs_server.editions.asking import Asking
from fedrs_server.fleet import Fleet
from fedrs_server.run.resources import Resources
from fedrs_server.store import checkpoints
from fedrs_server.store.contributions import Contributions


def erase(station: int, fleet: Fleet, resources: Resources, asking: Asking, kept: Contributions) -> None:
    """Every step can be taken twice, and only the last marks it as done, so a restart finishes it."""
    folder = resources.folder
    asking.forget(fleet, station)
    # An earlier head, less the present one, shows the station's statistics.
    checkpoints.discard_earlier(folder.state)
    resources.requests.versions.forget_history()
    resources.traffic.save()
    for upload in storage.files_named(folder.spool, f"{station}."):
        upload.unlink(missing_ok=True)
    kept.change(remove=[each for each in kept.all() if station in each.stations])
    kept.delete_unused_files()
    folder.facts.scrub()
    storage.sync(*(each for each in (folder.state, folder.versions, folder.spool) if each.exists()))
    folder.withdrawn.note_erased(station)
