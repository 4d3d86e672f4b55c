import pytest

from tests.support.connect_proxy import ConnectProxy


@pytest.fixture
def proxy():
    with ConnectProxy() as started:
        yield started


def behind(proxy):
    return {"grpc_proxy": proxy.url, "no_grpc_proxy": ""}


def test_no_program_sends_loopback_to_the_proxy(federation, proxy):
    fed, environment = federation("stations.count=2", "training.rounds=1"), behind(proxy)
    servers = [fed.start(program, "start", **environment) for program in ("fedrs-server", "fedrs-data-server")]
    servers[0].says("Coordinating")
    for command in ("health", "status"):
        fed.start("fedrs-server", command, **environment).succeeds()
    plain = fed.start("fedrs-client", "--id", 0, **environment)
    metered = fed.start("fedrs-client", "--id", 1, "--byte-budget", 10**9, **environment)
    for process in [*servers, plain, metered]:
        assert "the proxy" not in process.succeeds()
    assert proxy.asked == []


def test_every_program_reaches_a_name_that_only_the_proxy_knows(federation, proxy):
    fed, environment = federation("stations.count=2", "training.rounds=1"), behind(proxy)
    coordinator, data_server = proxy.name_for(fed.address), proxy.name_for(fed.config.network.data_server)
    route = f"{coordinator} through the proxy {proxy.address} (from grpc_proxy)"

    def start(*command):
        return fed.start(*command, "--coordinator", coordinator, **environment)

    plain = start("fedrs-client", "--id", 0, "--data-server", data_server)
    metered = start("fedrs-client", "--id", 1, "--data-server", data_server, "--max-rate", 10**8)
    too_early = start("fedrs-server", "status")
    assert too_early.wait() == 1
    for process in (plain, metered, too_early):
        process.says(f"No coordinator answers at {route}")

    server = fed.coordinator()
    server.says("Coordinating")
    status = start("fedrs-server", "status")
    status.succeeds()
    for process in (start("fedrs-data-server", "start"), plain, metered, status):
        assert f"Dialling {route}" in process.succeeds()
        assert "s3cret" not in process.output
        assert "someone" not in process.output
    server.succeeds()
    assert fed.run.records()[0]["aggregated"] == [0, 1]
    assert set(proxy.asked) == {coordinator, data_server}
