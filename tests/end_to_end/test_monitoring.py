import json
import re
import socket
import urllib.error
import urllib.request

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import fedrs
from fedrs_common import addresses
from tests.support import images
from tests.support.browser import chromium
from tests.support.processes import wait_until

NAME = '<img src=x onerror="document.title=1">\n"\\\x1b[31m'
CLASS = "<script>document.title=1<_script>&amp;"


def dashboard_of(coordinator):
    coordinator.says("The dashboard is at")
    return re.search(r"http://127\.0\.0\.1:\d+/", coordinator.output)[0]


def get(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, **options), timeout=60) as response:
        return response.read().decode()


def test_a_browser_sees_the_rounds_advance_and_names_as_text(federation, tmp_path):
    scenes = images.write_folder(tmp_path / "scenes", 10)
    (scenes / "Sea").rename(scenes / CLASS)
    fed = federation("training.rounds=100000", "stations.drop=1", data=scenes)
    with chromium() as browser:

        def text(selector):
            return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)

        def is_only_text():
            assert browser.title.startswith("fedrs")
            assert browser.execute_script("return document.querySelectorAll('main img, main script').length") == 0
            assert browser.execute_script(
                "return performance.getEntriesByType('resource').every(r => r.name == location.href)"
            )
            assert not browser.get_log("browser")

        # Not the usual port, which another test's coordinator could take once this one has gone.
        coordinator = fed.coordinator("--dashboard", addresses.free_on_loopback(1)[0])
        browser.get(dashboard_of(coordinator))
        assert (text("#rounds"), text("#stations").count("awaited")) == ("0", 3)
        fed.data_server(), fed.station(0, "--name", NAME), fed.station(1), fed.station(2)
        seen = wait_until(lambda: int(text("#rounds")))
        wait_until(lambda: int(text("#rounds")) > seen)
        assert '<img src=x onerror="document.title=1">' in text("#stations")
        assert "withheld" in text("#dropouts")
        is_only_text()

        fed.start("fedrs-server", "stop").succeeds()
        coordinator.succeeds()
        wait_until(lambda: text("#state") == "the coordinator does not answer")
        browser.get(fed.run.report.as_uri())
        assert CLASS in text(".matrix")
        assert f"{fed.summary()['accuracy']:.1%}" in text(".tiles")
        held = np.count_nonzero(list(fed.summary()["partition"].values()))
        assert browser.execute_script("return document.querySelectorAll('svg rect').length") == held > 3
        assert not [entry for entry in browser.get_log("browser") if "ERR_CONNECTION" not in entry["message"]]
        is_only_text()


def test_metrics_status_and_logs_are_for_machines_and_agree_with_the_run(federation):
    fed = federation("stations.drop=1")
    coordinator = fed.coordinator("--stay", "--log-format", "json")
    others = [fed.data_server("--log-format", "json"), *fed.stations("--name", NAME, "--log-format", "json")]
    coordinator.says("The run is over")
    url, summary = dashboard_of(coordinator), fed.summary()
    samples = [s for family in text_string_to_metric_families(get(f"{url}metrics")) for s in family.samples]

    def total(name, /, **labels):
        return sum(s.value for s in samples if s.name == f"fedrs_{name}" and labels.items() <= s.labels.items())

    assert (total("rounds_done"), total("run_over"), total("accuracy")) == (2, 1, summary["accuracy"])
    assert (total("dropouts_total", reason="withheld"), total("stations"), total("station_info", name=NAME)) == (
        2,
        3,
        3,
    )
    assert total("sent_bytes_total", kind="patches") == summary["bytes"]["patches"] > 0

    status = json.loads(fed.start("fedrs-server", "status", "--json").succeeds())
    assert (status["rounds_done"], status["outcome"], status["epsilon"], status["dashboard"]) == (
        2,
        "finished",
        None,
        url,
    )
    assert [(s["id"], s["name"]) for s in status["stations"]] == [(0, NAME), (1, NAME), (2, NAME)]
    assert status["stations"][0]["bytes_patches"] == summary["stations"]["0"]["patches"]
    assert "\x1b[31m" not in fed.start("fedrs-server", "status").succeeds()
    for log in [*(process.succeeds() for process in others), coordinator.output]:
        assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info", "warning"}
    refused = fed.station(17, "--log-format", "json")
    assert (refused.wait(), json.loads(refused.output)["level"]) == (2, "error")


def test_the_dashboard_is_read_only_and_answers_only_to_loopback_names(federation):
    url = dashboard_of(federation().coordinator())
    for status, path, options in (
        (404, "run/config.toml", {}),
        (501, "", {"method": "POST"}),
        (403, "", {"headers": {"Host": "example.org"}}),
    ):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            get(url + path, **options)
        assert refusal.value.code == status
    assert "0 of the 3 needed" in wait_until(lambda: "needed" in (page := get(url)) and page)


def test_a_busy_dashboard_port_is_an_error_only_if_it_was_asked_for(federation):
    fed = federation()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        fed.coordinator("--dashboard", f"127.0.0.1:{busy.getsockname()[1]}").rejects("in use", "--dashboard")
    assert not fed.run.path.exists()
    quiet = fed.coordinator("--dashboard", "off")
    quiet.says("Coordinating")
    assert "dashboard" not in quiet.output


def test_under_privacy_the_dashboard_shows_epsilon_and_no_cohort(federation, scenes):
    fed = federation(
        "training.rounds=100000", "training.algorithm=feddp", f"data.test_path={scenes}", "privacy.clip=0.01"
    )
    url = dashboard_of(fed.coordinator())
    fed.data_server(), fed.stations(), fed.rounds_done(2)
    page = wait_until(lambda: "fedrs_epsilon" in get(f"{url}metrics") and get(url)).partition("<main>")[2]
    assert float(re.search(r"ε ([\d.]+)", page)[1]) >= round(fed.run.records()[0]["epsilon"], 1) - 0.1 > 0
    assert set(re.findall(r'class="dot (idle|working|ready)"', page)) == {"ready"}


def test_runs_are_compared_in_one_page(scenes, processes, tmp_path):
    for codec in ("none", "quantized"):
        settings = {
            "data": {"path": scenes, "image_size": 32},
            "training": {"rounds": 2},
            "compression": {"codec": codec},
        }
        fedrs.simulate(settings, tmp_path / f"<b>{codec}")
    for _ in range(2):
        processes.start("fedrs", "report", "<b>none", "<b>quantized").succeeds()
    page = (tmp_path / "comparison.html").read_text()
    assert (page.count("<polyline"), page.count("compression.codec"), page.count("<b>")) == (4, 1, 0)
    assert "&lt;b&gt;quantized" in page
    processes.start("fedrs", "report", "<b>none", "--out", "<b>none/report.html").rejects("left as it is")
    processes.start("fedrs", "report", scenes).rejects("not the folder of a run")


def test_the_data_server_draws_a_scene_beside_its_visible_patches(federation):
    fed = federation("model.name=mae", "data.image_size=64", "patches.mask_ratio=0.75", "patches.codec=lossless")
    fed.start("fedrs-data-server", "preview", "--count", 1).succeeds()
    sheet = np.asarray(Image.open(fed.home / "preview.png"))
    whole, received = sheet[8:232, 8:232], sheet[8:232, 240:464]
    visible = received.any(axis=-1)
    assert visible.mean() == 0.25
    assert (whole[visible] == received[visible]).all()
    fed.start("fedrs-data-server", "preview").rejects("new .png")
    fed.start("fedrs-data-server", "preview", "--station", 3).rejects("stations 0 to 2")
