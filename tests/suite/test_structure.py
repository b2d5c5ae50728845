"""Which package may import which, and the habits that all source keeps."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict

import pytest

from learners.engine import clock
from producers.messages import times
from tests.support.installation import PACKAGES, ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
HEAVY = {"numpy", "numba", "lightgbm", "pyarrow", "bytewax", "kafka", "matplotlib"}


def imports(source):
    """Also those inside functions. The `b` of `from a import b` may be a module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def cycle_in(sources):
    """Among sub-packages. A module at the top of a package counts as one."""
    needs = defaultdict(set)
    for module, source in sources.items():
        own = tuple(module.split(".")[:2])
        needs[own] |= {tuple(name.split(".")[:2]) for name in imports(source)} - {own}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return sorted({".".join(part) for part in error.args[1]})
    return None


def importers_of(*libraries):
    return {
        module
        for module, source in SOURCES.items()
        if any(name.partition(".")[0] in libraries for name in imports(source))
    }


def test_no_sub_packages_import_each_other():
    assert cycle_in(SOURCES) is None


def test_a_cycle_is_found_through_a_function_and_a_third_package():
    sources = {
        "flows.a.x": "import flows.b.y",
        "flows.b.y": "from flows import c",
        "flows.c": "def late():\n    from flows.a.z import name",
    }
    assert cycle_in(sources) == ["flows.a", "flows.b", "flows.c"]


@pytest.mark.parametrize(
    ("package", "others"),
    [
        ("learners", ("boltzflow", "flows", "producers", "kafka", "confluent_kafka", "bytewax")),
        ("producers", ("boltzflow", "flows", "learners")),
        ("flows", ("boltzflow",)),
    ],
)
def test_packages_keep_to_themselves(package, others):
    assert not [module for module in importers_of(*others) if module.startswith(package)]


def test_only_the_command_line_prints():
    printing = importers_of("rich", "typer") | {
        module
        for module, source in SOURCES.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Name) and node.id == "print"
    }
    assert {module.rpartition(".")[0] for module in printing} == {"flows.cli"}


def test_every_public_class_says_what_it_is():
    silent = [
        f"{module}.{node.name}"
        for module, source in SOURCES.items()
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node)
    ]
    assert silent == []


@pytest.mark.parametrize("name", ["EARLIEST", "MODERN", "FAR_FUTURE", "YEAR"])
def test_the_engine_and_the_messages_agree_on_dates(name):
    """Neither package may import the other."""
    assert getattr(clock, name) == getattr(times, name)


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_loads_no_heavy_library():
    assert loaded_by("-m", "flows", "--help") & {"typer", *HEAVY} == {"typer"}


def test_the_package_loads_only_what_is_used():
    assert loaded_by("-c", "import boltzflow") & {"boltzflow", *HEAVY} == {"boltzflow"}
    assert loaded_by("-c", "from boltzflow import Client") & HEAVY == {"numpy", "kafka"}
