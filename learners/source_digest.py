"""A digest of a module's source and of all the project's source that it imports, at any depth.

numba freezes the constants and functions that a kernel uses into its machine code, wherever they
are defined. A module can reach them only through its imports, so these files decide that code.
"""

import ast
import functools
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PROJECT = ("flows", "learners", "producers")


class _Source(NamedTuple):
    """One module's file: its hash, and every name in its imports that may be a module."""

    digest: bytes
    imports: frozenset[str]


@functools.cache
def source_digest(module: str) -> str:
    """By content alone, so it is the same wherever and whenever the files were installed."""
    packages = {*_PROJECT, module.partition(".")[0]}
    digests, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name.partition(".")[0] in packages and (source := _read(name)):
            digests[name] = source.digest
            waiting += [*source.imports, name.rpartition(".")[0]]
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@functools.cache
def _read(module: str) -> _Source | None:
    """None for a name that is no module, such as the `b` of `from a import b`."""
    top, *inner = module.split(".")
    # Asked only for the top level, since finding a submodule would import its parents.
    spec = importlib.util.find_spec(top)
    for folder in (spec and spec.submodule_search_locations) or ():
        path = Path(folder, *inner)
        for file, package in (
            (path / "__init__.py", module),
            (path.with_suffix(".py"), module.rpartition(".")[0]),
        ):
            if file.is_file():
                text = file.read_bytes()
                imports = frozenset(_imports(ast.parse(text), package))
                return _Source(hashlib.sha256(text).digest(), imports)
    return None


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)
