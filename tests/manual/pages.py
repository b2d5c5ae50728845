"""The manual's pages, and the code blocks and commands on them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import typer

from flows.cli.app import build_app

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """A fenced code block."""

    language: str
    text: str


class Command(NamedTuple):
    """One shell command, with the output that the page shows for it."""

    words: list[str]
    output: str


def section(page, heading):
    """The text under a heading, up to the next one of the same level or higher."""
    _, level, rest = re.split(rf"(?m)^(#+) {re.escape(heading)}\n", (DOCS / page).read_text())
    return re.split(rf"(?m)^#{{2,{len(level)}}} ", rest)[0]


def blocks(text, *languages):
    found = map(Block._make, _BLOCK.findall(text))
    return [block for block in found if not languages or block.language in languages]


def prose(text):
    return _BLOCK.sub("", text)


def commands(block):
    """In `sh` each line is a command. In `console` it follows a `$`, and its output follows it."""
    text = block.text.replace("\\\n", " ")
    parts = re.split(r"(?m)^\$ ", text)[1:] if block.language == "console" else text.splitlines()
    for part in parts:
        line, _, output = part.partition("\n")
        if words := shlex.split(line, comments=True):
            yield Command(words, output)


def command_tree():
    return typer.main.get_command(build_app())
