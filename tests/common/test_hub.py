"""The hub here is a server on loopback. Its client reads its settings once, so each try is a process."""

import re

import pytest

from tests.support.capped import capped
from tests.support.loopback import web_server

pytestmark = pytest.mark.slow

FILES = {"config.json": b'{"model_type": "vit"}', "preprocessor_config.json": b"{}", "model.safetensors": b"weights"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    with web_server() as started:
        started.files = FILES
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_HUB_ETAG_TIMEOUT", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", started.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        yield started


def fetched():
    (said,) = capped("from fedrs_common.models import hub", "hub.weights_file(str(path)).read_bytes()", "owner/model")
    return said


@pytest.mark.parametrize(("silent_on", "seconds"), [(FILES, 8), (["model.safetensors"], 10)], ids=["all", "weights"])
def test_a_silent_hub_is_given_up_in_seconds_with_the_way_to_go_on_offline(server, silent_on, seconds):
    server.silent_on = silent_on
    said = fetched()
    assert f"the hub at {server.url} did not answer in {seconds} s" in said
    assert "To go on offline, run `hf download owner/model" in said


def test_weights_that_were_downloaded_once_need_no_hub(server):
    assert fetched() == "b'weights'"
    server.silent_on, server.connections = FILES, 0
    assert fetched() == "b'weights'"
    assert server.connections == 0


def test_a_model_that_the_hub_lacks_is_named(server):
    server.files = {}
    assert re.search(r"owner/model could not be downloaded \(.*404", fetched())
