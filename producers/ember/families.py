"""An invented population of software families, which drifts from month to month.

Nothing here is fitted to real malware. It only has to be learnable, imperfectly, and to go stale.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

TRAITS = 8
"""Hidden numbers behind a file's sizes, entropies and strings."""

_FAMILIES_PER_CLASS = 40
_BUILDS = 3
_TURNOVER = (0.05, 0.25)
"""The share of benign and of malicious families that each month replaces."""
_TURN = 0.3
"""How far the difference between the classes turns each month."""

_LIBRARIES = (
    *("KERNEL32.dll", "USER32.dll", "ADVAPI32.dll", "GDI32.dll", "SHELL32.dll", "ole32.dll"),
    *("OLEAUT32.dll", "msvcrt.dll", "WS2_32.dll", "WININET.dll", "CRYPT32.dll", "COMCTL32.dll"),
)
_FUNCTIONS = [
    "".join(parts)
    for parts in product(
        ("Get", "Set", "Create", "Open", "Close", "Find", "Query", "Write", "Read", "Enum"),
        ("File", "Process", "Thread", "Window", "Module", "Service", "Token", "Value", "Heap"),
        ("A", "W", "ExW", "Handle", "InfoA", "Attributes"),
    )
]
_CODE = ["CNT_CODE", "MEM_EXECUTE", "MEM_READ"]
_DATA = ["CNT_INITIALIZED_DATA", "MEM_READ"]
_SECTIONS = (
    (".text", _CODE),
    (".rdata", _DATA),
    (".data", [*_DATA, "MEM_WRITE"]),
    (".rsrc", _DATA),
    (".reloc", [*_DATA, "MEM_DISCARDABLE"]),
    (".tls", [*_DATA, "MEM_WRITE"]),
    ("", [*_CODE, "MEM_WRITE"]),
)
MAX_SECTIONS = len(_SECTIONS)


@dataclass(frozen=True)
class Build:
    """What files from one tool chain share. The larger parts are encoded once."""

    imports: msgspec.Raw
    exports: msgspec.Raw
    import_count: int
    export_count: int
    optional_header: dict[str, Any]
    sections: list[tuple[str, list[str]]]


@dataclass(frozen=True)
class Family:
    """Related files of one class, with their mean hidden traits."""

    name: str
    traits: NDArray[np.float64]
    builds: list[Build]


class Population:
    """The benign and malicious families that exist in the current month."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._difference = _unit(random.normal(size=TRAITS))
        self._born = 0
        self.families = [
            self._family(label) for label in (0, 1) for _ in range(_FAMILIES_PER_CLASS)
        ]

    def next_month(self) -> None:
        turn = _TURN * _unit(self._random.normal(size=TRAITS))
        self._difference = _unit(self._difference + turn)
        for place in range(len(self.families)):
            label = place // _FAMILIES_PER_CLASS
            if self._random.random() < _TURNOVER[label]:
                self.families[place] = self._family(label)

    def draw(self, labels: NDArray[np.int64]) -> list[Family]:
        """A family of each label, a few families being far more common than the rest."""
        ranks = (_FAMILIES_PER_CLASS * self._random.random(len(labels)) ** 2).astype(np.int64)
        return [self.families[place] for place in _FAMILIES_PER_CLASS * labels + ranks]

    def _family(self, label: int) -> Family:
        self._born += 1
        traits = (2 * label - 1) * self._difference + self._random.normal(0, 0.5, TRAITS)
        builds = [self._build(label) for _ in range(_BUILDS)]
        return Family(f"synthetic{self._born}" if label else "", traits, builds)

    def _build(self, label: int) -> Build:
        random = self._random
        imports = {}
        for library in random.choice(_LIBRARIES, random.integers(1, 10), replace=False).tolist():
            count = min(int(random.lognormal(3.0 - 0.2 * label, 0.9)) + 1, len(_FUNCTIONS))
            imports[library] = [_FUNCTIONS[i] for i in random.permutation(len(_FUNCTIONS))[:count]]
        export_count = int(random.lognormal(3.5, 1)) if random.random() < 0.2 - 0.1 * label else 0
        exports = [f"{_FUNCTIONS[i % len(_FUNCTIONS)]}{i}" for i in range(export_count)]
        sections = list(_SECTIONS[: random.integers(3, MAX_SECTIONS + 1)])
        if random.random() < 0.1 + 0.2 * label:
            sections[0] = (f".pk{random.integers(100)}", [*_CODE, "MEM_WRITE"])
        header = {
            "subsystem": "WINDOWS_GUI" if random.random() < 0.8 else "WINDOWS_CUI",
            "dll_characteristics": ["DYNAMIC_BASE", "NX_COMPAT", "NO_SEH"][: random.integers(4)],
            "magic": "PE32",
            **{
                f"{part}_{kind}_version": int(random.integers(top))
                for kind in ("image", "linker", "operating_system", "subsystem")
                for part, top in (("major", 11), ("minor", 2))
            },
            "sizeof_headers": 1024,
            "sizeof_heap_commit": 4096,
        }
        return Build(
            imports=msgspec.Raw(msgspec.json.encode(imports)),
            exports=msgspec.Raw(msgspec.json.encode(exports)),
            import_count=sum(map(len, imports.values())),
            export_count=export_count,
            optional_header=header,
            sections=sections,
        )


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / np.linalg.norm(vector)
