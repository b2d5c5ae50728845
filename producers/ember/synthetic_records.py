"""Invented records in EMBER's format. Each says `"synthetic": true`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from producers.ember.families import MAX_SECTIONS, TRAITS, Population
from producers.ember.records import UNLABELLED

Floats = NDArray[np.float64]

_DIRECTORIES = (
    *("EXPORT_TABLE", "IMPORT_TABLE", "RESOURCE_TABLE", "EXCEPTION_TABLE", "CERTIFICATE_TABLE"),
    *("BASE_RELOCATION_TABLE", "DEBUG", "ARCHITECTURE", "GLOBAL_PTR", "TLS_TABLE"),
    *("LOAD_CONFIG_TABLE", "BOUND_IMPORT", "IAT", "DELAY_IMPORT_DESCRIPTOR", "CLR_RUNTIME_HEADER"),
)
_DIRECTORY_CHANCES = np.array([2, 9, 9, 1, 3, 5, 3, 0, 0, 2, 2, 1, 7, 1, 1]) / 10
_BORROWED_BUILDS = 0.5
"""Packers and installers serve both classes, so a build alone does not give the label."""
_DAY = 86_400


def synthetic_records(
    random: np.random.Generator,
    population: Population,
    month: str,
    count: int,
    malicious_share: float,
    unlabelled_share: float,
) -> list[dict[str, Any]]:
    truths = (random.random(count) < malicious_share).astype(np.int64)
    labels = np.where(random.random(count) < unlabelled_share, UNLABELLED, truths).tolist()
    families = population.draw(truths)
    lenders = population.draw(random.integers(2, size=count))
    builds = [
        (lender if borrows else family).builds[int(pick * len(family.builds))]
        for family, lender, borrows, pick in zip(
            families,
            lenders,
            random.random(count) < _BORROWED_BUILDS,
            random.random(count),
            strict=True,
        )
    ]
    traits = np.array([family.traits for family in families]) + random.normal(
        0, 0.6, (count, TRAITS)
    )
    sizes = (512 * np.ceil(np.exp(6.5 + traits[:, 0]))).astype(np.int64)
    packed = 1 / (1 + np.exp(-traits[:, 1]))

    ids = random.bytes(48 * count).hex()
    timestamps = _header_times(random, month, count)
    histograms, entropies = _byte_counts(random, sizes, packed)
    strings = _strings(random, sizes, traits)
    flags = (traits[:, 4:8] > 0).astype(np.int64).tolist()
    section_sizes = (sizes[:, None] * random.dirichlet(np.ones(MAX_SECTIONS), count)).astype(int)
    section_entropies = 8 * packed[:, None] ** random.uniform(0.1, 1, (count, MAX_SECTIONS))
    present = random.random((count, len(_DIRECTORIES))) < _DIRECTORY_CHANCES
    extents = (random.random((2, *present.shape)) * present * sizes[:, None]).astype(np.int64)
    directory_sizes, addresses = (extents[0] // 64).tolist(), extents[1].tolist()

    records = []
    for row, (build, size) in enumerate(zip(builds, sizes.tolist(), strict=True)):
        debug, relocations, signature, tls = flags[row]
        sections = [
            {"name": name, "size": used & ~511, "entropy": entropy, "vsize": used, "props": props}
            for (name, props), used, entropy in zip(
                build.sections,
                section_sizes[row].tolist(),
                section_entropies[row].tolist(),
                strict=False,
            )
        ]
        records.append(
            {
                "sha256": ids[96 * row : 96 * row + 64],
                "md5": ids[96 * row + 64 : 96 * row + 96],
                "synthetic": True,
                "appeared": month,
                "label": labels[row],
                "avclass": families[row].name,
                "histogram": histograms[row],
                "byteentropy": entropies[row],
                "strings": strings[row],
                "general": {
                    "size": size,
                    "vsize": size + 8192,
                    "has_debug": debug,
                    "exports": build.export_count,
                    "imports": build.import_count,
                    "has_relocations": relocations,
                    "has_resources": int(len(sections) > 3),
                    "has_signature": signature,
                    "has_tls": tls,
                    "symbols": 0,
                },
                "header": {
                    "coff": {
                        "timestamp": timestamps[row],
                        "machine": "I386",
                        "characteristics": ["CHARA_32BIT_MACHINE", "EXECUTABLE_IMAGE"],
                    },
                    "optional": build.optional_header | {"sizeof_code": sections[0]["size"]},
                },
                "section": {"entry": sections[0]["name"], "sections": sections},
                "imports": build.imports,
                "exports": build.exports,
                "datadirectories": [
                    {"name": name, "size": length, "virtual_address": address}
                    for name, length, address in zip(
                        _DIRECTORIES, directory_sizes[row], addresses[row], strict=True
                    )
                ],
            }
        )
    return records


def _header_times(random: np.random.Generator, month: str, count: int) -> list[int]:
    """Mostly shortly before the sighting. Some are forged, and some shared by many files."""
    start = np.datetime64(month, "s").astype(np.int64)
    times = start + _DAY * (random.uniform(0, 31, count) - random.exponential(45, count))
    kinds = random.random(count)
    times = np.where(kinds < 0.25, random.uniform(0, 2**31, count), times)
    times = np.where(kinds > 0.95, start - _DAY, times)
    return list(times.astype(np.int64).tolist())


def _byte_counts(
    random: np.random.Generator, sizes: NDArray[np.int64], packed: Floats
) -> tuple[list[list[int]], list[list[int]]]:
    """Packing flattens the histogram and moves bytes into the rows of high entropy."""
    noise = 0.5 + random.random((2, len(sizes), 256))
    histogram = noise[0] * (packed[:, None] + (1 - packed[:, None]) * 40 / np.arange(1, 257))
    nearness = np.exp(-0.1 * (np.arange(16) - 16 * packed[:, None]) ** 2)
    entropy = noise[1] * np.repeat(nearness, 16, axis=1)
    return _counts(histogram, sizes).tolist(), _counts(entropy, 2 * sizes).tolist()


def _strings(
    random: np.random.Generator, sizes: NDArray[np.int64], traits: Floats
) -> list[dict[str, Any]]:
    numbers = 1 + (sizes * np.exp(0.5 * traits[:, 2] - 5.5)).astype(np.int64)
    weights = random.random((len(sizes), 96)) ** 2
    spreads = _counts(weights, numbers * (5 + np.exp(2 + 0.5 * traits[:, 3])))
    shares = weights / weights.sum(axis=1, keepdims=True)
    return [
        {
            "numstrings": number,
            "avlength": printables / number,
            "printabledist": spread,
            "printables": printables,
            "entropy": entropy,
            "paths": paths,
            "urls": urls,
            "registry": registry,
            "MZ": 1 + headers,
        }
        for number, spread, printables, entropy, (paths, urls, registry, headers) in zip(
            numbers.tolist(),
            spreads.tolist(),
            spreads.sum(axis=1).tolist(),
            (-shares * np.log2(shares + 1e-300)).sum(axis=1).tolist(),
            random.poisson(np.exp(traits[:, 4:8])).tolist(),
            strict=True,
        )
    ]


def _counts(weights: Floats, totals: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(weights * (totals / weights.sum(axis=1))[:, None], np.int64)
