import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction import FeatureHasher

from benchmarks.ember import plain_vector
from producers.ember.packing import pack, unpack
from producers.ember.records import parse_lines
from producers.ember.vectors import Vectors
from producers.errors import InputError
from tests.support.ember_records import lines, record
from tests.support.real_data import real_file

LEAST_HASH = "1283bKRE"
"""Its hash is -2³¹, whose absolute value overflows."""

names = st.sampled_from(["", ".text", "A.dll", "a.DLL", "İ"]) | st.text(max_size=12)
counts = st.integers(0, 2**32)
properties = st.lists(st.sampled_from(["MEM_READ", "MEM_WRITE", "MEM_EXECUTE"]), max_size=3)
sections = st.fixed_dictionaries(
    {
        "name": names,
        "size": counts,
        "vsize": counts,
        "entropy": st.floats(0, 8, width=16),
        "props": properties,
    }
)
groups = st.fixed_dictionaries(
    {
        "histogram": st.lists(counts, min_size=4, max_size=4).map(lambda some: 64 * some),
        "section": st.fixed_dictionaries(
            {"entry": names, "sections": st.lists(sections, max_size=4)}
        ),
        "imports": st.dictionaries(names, st.lists(names, max_size=4), max_size=3),
        "exports": st.lists(names, max_size=4),
        "datadirectories": st.lists(
            st.fixed_dictionaries({"size": counts, "virtual_address": counts}), max_size=2
        ).map(lambda some: 8 * some),
    }
)


def sections_named(names):
    each = {"size": 1, "vsize": 1, "entropy": 1, "props": []}
    return {"entry": "", "sections": [each | {"name": name} for name in names]}


def vectors_of(text):
    vectors = Vectors()
    for _, each in parse_lines(text, "records.jsonl", 1):
        vectors.add(each)
    return vectors.rows()


@given(st.lists(st.lists(names), min_size=1, max_size=4))
@example([[LEAST_HASH]])
def test_hashing_is_scikit_learns(rows):
    found = vectors_of(lines(record(1, exports=row, section=sections_named(row)) for row in rows))
    for first, size in ((2223, 128), (693, 50)):
        expected = FeatureHasher(size, input_type="string").transform(rows).toarray()
        np.testing.assert_array_equal(found[:, first : first + size], expected)


@given(st.lists(groups, min_size=1, max_size=3))
def test_vectors_are_the_plain_versions(changes):
    records = [record(number, **fields) for number, fields in enumerate(changes)]
    np.testing.assert_array_equal(vectors_of(lines(records)), list(map(plain_vector, records)))


def test_a_file_without_strings_or_with_huge_numbers():
    odd = record(1, byteentropy=[0] * 256)
    odd["strings"] |= {"printables": 0, "printabledist": [0] * 96}
    odd["header"]["optional"]["sizeof_heap_commit"] = 2**64 - 1
    odd["general"]["has_debug"] = True
    np.testing.assert_array_equal(vectors_of(lines([odd]))[0], plain_vector(odd))


def test_real_records_give_exactly_the_published_vectors():
    found = vectors_of(real_file("ember/records-2018-v2.jsonl").read_bytes())
    assert found.tobytes() == np.load(real_file("ember/vectors-2018-v2.npy")).tobytes()


def test_real_records_of_version_1():
    text = real_file("ember/records-2017-v1.jsonl").read_bytes()
    found = vectors_of(text)
    assert found.shape == (10, 2351)
    np.testing.assert_array_equal(found, [plain_vector(json.loads(x)) for x in text.splitlines()])


def test_neither_family_nor_label_reaches_the_features():
    one, other = vectors_of(lines([record(1, avclass="zbot"), record(1, avclass=None, label=0)]))
    assert one.tobytes() == other.tobytes()


def test_packing_keeps_every_bit():
    odd = record(1, histogram=[0] * 256)
    odd["strings"]["entropy"] = -0.0
    text = lines([odd, record(2)])
    packed = pack("records.jsonl", 1, text)
    cut = packed.entries["bytes"][0]
    rows = unpack([packed.content[:cut], packed.content[cut:]], 2381)
    assert rows.tobytes() == vectors_of(text).tobytes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (lines([record(1)])[:900], "cut off"),
        (lines([record(1)]).replace(b"ExitProcess", b"\xff"), "UTF-8"),
        (lines([record(1, exports=["\ud800"])]), "broken"),
        (lines([record(1)]).decode().encode("utf-16"), "UTF-8"),
        (b'{"extra": ' + b"[" * 100_000, "broken"),
        (b"[]", "Expected `object`"),
        (b'{"sha256": "a"}', "missing required field `appeared`"),
        (lines([record(1, histogram=[1] * 255)]), "histogram"),
        (lines([record(1, label=2)]), "label"),
        (lines([record(1, appeared="2018-13")]), "not a month"),
        (lines([record(1, sha256="é")]), "sha256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(InputError, match=rf"^records\.jsonl, line 3: .*{cause}"):
        vectors_of(lines([record(0)]) + b"\n" + line)
