"""Compiled code on disk, in the folder that numba would choose.

numba's own cache notices a change only in the kernel's own file, and ignores bounds checks. Its
index and its numbered files are written apart, so two processes can pair one's entry with the
other's code. Here each build is one file, whose name says all that it was built from.

Portable builds, which `flows.precompile` leaves in folders `portable` beside the source, serve any
processor that has their instructions, also where nothing can be written.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, config, serialize
from numba.core.types.containers import BaseTuple

from learners.instruction_sets import portable_targets, stand_ins
from learners.source_digest import source_digest

_CHECKSUM_BYTES = 4


class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """The last resort. numba would give up the cache, and with it the portable builds."""

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> Any:
        return cls(py_func, py_file) if Path(py_file).exists() else None


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class CodeCache(caching.FunctionCache):  # type: ignore[misc]
    """One kernel's builds. Raises RuntimeError if it has no source file."""

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Builds(Path(self.cache_path), function)

    def save_overload(self, sig: Any, data: Any) -> None:
        """A full disk costs the next start its time, and this one nothing."""
        try:
            super().save_overload(sig, data)
        except OSError:
            warn_uncached()


class _Builds:
    """Files named MODULE.SOURCES.KERNEL.VARIANT.nbc: a checksum, then numba's pickle."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._kernel = folder, function.__name__
        self._portable = Path(function.__code__.co_filename).with_name("portable")
        self._module = function.__module__.rpartition(".")[2]
        self._line = function.__code__.co_firstlineno
        # Read on import: by the first call, an upgrade may have replaced the files.
        compilers = numba.__version__, llvmlite.__version__, np.__version__
        self._prefix = f"{self._module}.{_hash(source_digest(function.__module__), compilers)}."

    def load(self, key: Any) -> Any:
        """None for a build that is missing or damaged, which is then compiled."""
        arguments, processor, closure = key
        portable = (self._name((arguments, each, closure)) for each in stand_ins(processor))
        for path in (self._folder / self._name(key), *map(self._portable.joinpath, portable)):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                checksum, body = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if body and checksum == _checksum(body):
                    return pickle.loads(body)
        return None

    def save(self, key: Any, build: Any) -> None:
        body, processor = serialize.dumps(build), key[1]
        folder = self._portable if processor in portable_targets(processor[0]) else self._folder
        partial = folder / f"{self._prefix}{uuid.uuid4().hex}.partial.nbc"
        try:
            folder.mkdir(exist_ok=True)
            self._remove_stale(folder)
            partial.write_bytes(_checksum(body) + body)
            partial.replace(folder / self._name(key))
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise

    def _remove_stale(self, folder: Path) -> None:
        """What was built from other sources of this module, also by numba's own cache."""
        for path in folder.glob(f"{self._module}.*.nb[ic]"):
            if not path.name.startswith(self._prefix):
                path.unlink(missing_ok=True)

    def _name(self, key: Any) -> str:
        arguments, processor, closure = key
        python, checked = sys.implementation.cache_tag, bool(config.BOUNDSCHECK)
        variant = _hash(self._line, _describe(arguments), processor, closure, python, checked)
        return f"{self._prefix}{self._kernel}.{variant}.nbc"


@functools.cache
def warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "No folder can keep compiled code, so every start compiles it; set NUMBA_CACHE_DIR"
    )


def _describe(kind: Any) -> Any:
    """A type's name leaves out a named tuple's fields, whose order the code depends on."""
    if isinstance(kind, tuple | BaseTuple):
        return getattr(kind, "fields", ()), [_describe(item) for item in kind]
    return str(kind)


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
