"""A registry's Protobuf schemas as descriptors. It holds `.proto` text, or base64 of those."""

import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc_tools import protoc  # type: ignore[import-untyped]

from flows.errors import JobError

_MAIN = "registered-schema.proto"
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_IMPORT = re.compile(r"""\bimport\s*(?:public|weak)?\s*["']([^"'\n]+)["']""")
_STANDARD = re.compile(r"((?:google|confluent)(?:/\w+)+)\.proto")
"""Registries know these files without a reference."""
_CONFLUENT_OPTIONS = "confluent/meta.proto"


def descriptors(text: str, imported: dict[str, str]) -> list[FileDescriptorProto]:
    """Of the files that the schema needs, and last of itself."""
    files = _Files(imported | {_MAIN: text})
    try:
        files.add(_MAIN)
    except DecodeError as error:
        raise ValueError(error) from None
    return files.ordered


class _Files:
    """Descriptors, each after those that it imports."""

    def __init__(self, texts: dict[str, str]) -> None:
        self._texts, self._seen = texts, set[str]()
        self.ordered: list[FileDescriptorProto] = []

    def add(self, *names: str) -> None:
        """One that cannot be found is left for the compiler or the pool to report."""
        for name in names:
            if name not in self._seen:
                self._seen.add(name)
                if file := self._file(name):
                    self.add(*file.dependency)
                    file.name = name
                    self.ordered.append(file)

    def _file(self, name: str) -> FileDescriptorProto | None:
        if (text := self._texts.get(name)) is None:
            return _standard(name)
        if _BASE64.fullmatch(text):
            return FileDescriptorProto.FromString(b64decode(text))
        # Confluent's converter uses its options without importing them.
        if "(confluent." in text and _CONFLUENT_OPTIONS not in text:
            text += f'\nimport "{_CONFLUENT_OPTIONS}";'
        self.add(*_IMPORT.findall(text))
        return _compiled(text, self.ordered)


def _standard(name: str) -> FileDescriptorProto | None:
    if not (found := _STANDARD.fullmatch(name)):
        return None
    package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
    try:
        module = import_module(f"{package}{found[1].replace('/', '.')}_pb2")
    except ModuleNotFoundError:
        return None
    return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


def _compiled(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """In another process, since the compiler prints its errors."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / _MAIN).write_bytes(text.encode())
        (folder / "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        flags = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", _MAIN]
        command = [sys.executable, "-m", protoc.__name__, *flags]
        result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        # Anything else is this machine's fault, and must make no dead letter.
        if result.returncode == 1 and _MAIN in result.stderr:
            raise ValueError(" ".join(result.stderr.replace(f"{_MAIN}:", "").split()))
        if result.returncode:
            raise JobError(f"the Protobuf compiler did not run: {result.stderr[-300:]}")
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
