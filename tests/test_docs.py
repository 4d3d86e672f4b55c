"""The manual's links lead somewhere, and it names all that a user can set. test_config.py has the config's sections."""

import re

import click
import pytest

from fedrs import cli
from fedrs_client import cli as client
from fedrs_common import algorithms
from fedrs_data_server import cli as data_server
from fedrs_server import cli as server
from tests.support.tools import ROOT

PAGES = {
    path: path.read_text() for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))
}
PROGRAMS = {"fedrs": cli, "fedrs-server": server, "fedrs-client": client, "fedrs-data-server": data_server}


def prose(page):
    return re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    file, _, anchor = link.partition("#")
    target = (page.parent / file).resolve() if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(name, command):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", subcommand)


def test_every_relative_link_and_anchor_resolves():
    links = [(link, page) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert links
    assert [f"{page.name}: {link}" for link, page in links if not resolves(link, page)] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_option_is_on_a_page_that_names_its_command(program):
    missing = []
    for name, command in commands(program, PROGRAMS[program].main):
        flags_there = {flag for text in PAGES.values() if name in text for flag in re.findall(r"--[\w-]+", text)}
        options = [option for option in command.params if isinstance(option, click.Option)]
        flags = [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
        missing += [f"{name} {flag}" for flag in flags if flag not in flags_there]
    assert missing == []


def test_every_algorithm_has_a_row_with_its_keys():
    lines = PAGES[ROOT / "docs" / "algorithms.md"].partition("\n### ")[0].splitlines()
    for name in algorithms.BUILT_IN:
        (row,) = [line for line in lines if line.startswith(f"| `{name}` |")]
        assert re.findall(r"`(\w+)`", row.split("|")[2]) == list(type(algorithms.create(name, {})).model_fields)
