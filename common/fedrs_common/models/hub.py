"""Getting published weights from the hub's cache on this machine, or else from the hub, if it answers."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from fedrs_common import nesting
from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

WEIGHTS, CONFIG, PREPROCESSING = "model.safetensors", "config.json", "preprocessor_config.json"
FIRST_ANSWER_S = 8.0
"""Enough for a lookup, a handshake and a redirect over a satellite. The hub's own client would wait for minutes."""


class DownloadError(InputError):
    """The weights are not in the local cache, and the hub did not give them."""


def weights_file(name: str) -> Path:
    """Return the weights of OWNER/MODEL, with their settings beside them. If all is cached, the hub is not asked."""
    import huggingface_hub  # It brings an HTTP client, which most stations never use.

    def cached(file: str) -> str:
        # hf_hub_download would call the hub even with local_files_only, to fill in its user agent.
        if not isinstance(found := huggingface_hub.try_to_load_from_cache(name, file), str):
            raise FileNotFoundError(file)
        return found

    def downloaded(file: str) -> str:
        # A mirror that has answered once may still take long over a large file, and its user can allow for that.
        allowed = 0 if file == CONFIG else huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        _require_answer(huggingface_hub.hf_hub_url(name, file), max(FIRST_ANSWER_S, allowed))
        return huggingface_hub.hf_hub_download(name, file)

    try:
        return _gathered(cached)
    except (OSError, ValueError):
        log.info("Downloading %s from the hub, once", name)
    try:
        return _gathered(downloaded)
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise DownloadError(
            f"{name} could not be downloaded ({reason}). Check the name and the network. To go on offline, run "
            f"`hf download {name} --include '*.json' --include {WEIGHTS} --local-dir weights` where the hub "
            "answers, copy that folder here, and set model.weights to it (for a station, --weights)."
        ) from error


def _gathered(get: Callable[[str], str]) -> Path:
    if "model_type" in nesting.read_json(Path(get(CONFIG))):
        get(PREPROCESSING)
    return Path(get(WEIGHTS))


def _require_answer(url: str, seconds: float) -> None:
    """Ask once about a file. That is done in a thread, since no timeout covers the lookup of a host's name."""
    from huggingface_hub import constants, get_hf_file_metadata

    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_hf_file_metadata(url, timeout=2 * seconds))
        except Exception as error:
            answer.set_exception(error)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(seconds)
    if not answer.done():
        raise TimeoutError(f"the hub at {constants.ENDPOINT} did not answer in {seconds:g} s")
    answer.result()
