"""What holds for every page: its links lead somewhere, and its examples are well formed."""

import ast
import re

import pytest

from flows.settings.loading import SECTIONS, load_settings
from flows.settings.setup import resolve_setup
from tests.manual.pages import DOCS, PAGES, ROOT, blocks, command_tree, commands, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def cli():
    return command_tree()


def subcommand(command, words):
    """The command that the first words name, and the remaining words."""
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page.read_text())):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target.read_text()).lower())
            anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
            assert anchor in anchors, f"{path}#{anchor}"


@each_page
def test_command_lines_parse(page, cli):
    for block in blocks(page.read_text(), "sh", "console"):
        for words, _ in commands(block):
            if words[0] == "boltzflow":
                command, arguments = subcommand(cli, words[1:])
                command.make_context(command.name, arguments)


@each_page
def test_commands_in_sentences_have_those_flags(page, cli):
    for mention in re.findall(r"`boltzflow ([a-z][^`]*)`", prose(page.read_text())):
        command, arguments = subcommand(cli, mention.split())
        flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        assert {word for word in arguments if word.startswith("--")} <= flags | {"--help"}, mention


@each_page
def test_toml_loads_as_settings(page, tmp_path):
    for block in blocks(page.read_text(), "toml"):
        (tmp_path / "example.toml").write_text(block.text)
        resolve_setup(load_settings(tmp_path / "example.toml", environment={}), None)


@each_page
def test_settings_in_sentences_exist(page):
    for table, key in re.findall(r"`(\w+)\.(\w+)(?: = [^`]*)?`", prose(page.read_text())):
        if table in SECTIONS and key not in ("json", "parquet", "toml"):
            assert key in SECTIONS[table].__struct_fields__, f"{table}.{key}"


@each_page
def test_python_parses(page):
    for block in blocks(page.read_text(), "python"):
        ast.parse(block.text)


def test_every_page_can_be_reached_from_another():
    linked = {name for page in PAGES for name in re.findall(r"([\w-]+\.md)[#)]", page.read_text())}
    assert {page.name for page in DOCS.glob("*.md")} <= linked


def test_pages_that_the_source_names_exist():
    for package in ("flows", "learners", "producers"):
        for source in (ROOT / package).rglob("*.py"):
            for name in re.findall(r"docs/[\w-]+\.md", source.read_text()):
                assert (ROOT / name).exists(), source
