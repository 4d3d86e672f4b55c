import os

import pytest

from fedrs_common.rpc import proxies

PROXY = "http://proxy.test:3128"


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", "127.8.9.1", "[::1]", "[::ffff:127.0.0.1]", "localhost", "LocalHost.", "a.localhost", "0.0.0.0"],
)
def test_this_machine_is_never_proxied(environment, host):
    environment(grpc_proxy=PROXY)
    assert proxies.find(f"{host}:7600") is None


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("fl.example.test", "", False),
        ("fl.example.test", "other.test,", False),
        ("fl.example.test", "other.test, .Example.test", True),
        ("fl.example.test", "*.example.test", True),
        ("fl.example.test", "*", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.128/25,2001:db8::/32", False),
        ("[2001:db8::7]", "2001:db8::/32", True),
    ],
)
def test_no_proxy_takes_names_and_ranges(environment, host, no_proxy, direct):
    environment(http_proxy=PROXY, no_proxy=no_proxy)
    assert (proxies.find(f"{host}:7600") is None) == direct


def test_the_first_variable_that_is_set_counts(environment):
    environment(http_proxy=PROXY, https_proxy="http://me:secret@[2001:db8::1]:8080/", no_proxy="*", no_grpc_proxy="")
    assert proxies.route("fl.test:1") == "fl.test:1 through the proxy [2001:db8::1]:8080 (from https_proxy)"
    environment(grpc_proxy="")
    assert proxies.route("fl.test:1") == "fl.test:1"


@pytest.mark.parametrize(
    "url", ["socks5://me:secret@p.test:1", "me:secret@p.test:1", "http://me:1/secret@p.test:1", "http://p.test:secret"]
)
def test_an_unusable_proxy_is_warned_of_without_its_value(environment, caplog, url):
    environment(https_proxy=url)
    proxies._say_once.cache_clear()
    assert proxies.find("fl.test:1") is proxies.find("fl.test:1") is None
    (message,) = caplog.messages
    assert message.startswith("https_proxy is not of the form")
    assert "secret" not in message
