"""pyproject.toml, constraints.txt and the imports agree."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import crc32c
from kafka.record import util as kafka_records
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.installation import PACKAGES, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def by_name(lines):
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


def imported_modules():
    """Also those that a function imports."""
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_what_is_declared_is_what_is_imported():
    tops = {module.partition(".")[0] for module in imported_modules()}
    # Several distributions share the package `google`.
    providers = packages_distributions() | {"google": ["protobuf"]}
    imported = {
        canonicalize_name(providers[top][0]) for top in tops - {*sys.stdlib_module_names, *PACKAGES}
    }
    assert kafka_records.crc32c_c is crc32c.crc32c
    optional = [
        line for name in ("baselines", "catboost", "msk", "protobuf") for line in EXTRAS[name]
    ]
    # A child process imports CatBoost.
    assert imported | {"crc32c", "catboost"} == by_name(PROJECT["dependencies"] + optional).keys()


def test_every_requirement_has_a_tested_version_that_meets_it():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = by_name(line for line in lines if not line.startswith("#"))
    for group in (PROJECT["dependencies"], *EXTRAS.values()):
        for name, requirement in by_name(group).items():
            if name != PROJECT["name"]:
                (pin,) = pins[name].specifier
                assert pin.version in requirement.specifier, name
