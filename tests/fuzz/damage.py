"""Ways to damage bytes, text and JSON. Each takes a `random.Random`, and returns a copy."""

import json
import re
import struct

NUMBERS = [
    *(
        b"%d" % (sign * (2**bits + step))
        for bits in (7, 8, 15, 16, 20, 31, 32, 53, 63, 64)
        for step in (-1, 0)
        for sign in (1, -1)
    ),
    *b"0 1 2 3 -1 -2 -0 +1 01 0x1 1. .5 0.5 1e2 1_0 1,5 1e38 1e39 1e100 1e308 -1e308 1e999".split(),
    *b"5e-324 1e-999 nan NaN inf -inf Infinity -Infinity 253402300800000".split(),
    b"9" * 30,
    b"9" * 5000,
]
WORDS = [
    *b'null true none [] {} [[1]] [null] {"a":1} "" " \' \\ \\ud800 \\u0000'.split(),
    *b", ; = : % # - NA".split(),
    *b"2024-02-30 0001-01-01T00:00:00+23:59 9999-12-31T23:59:59-23:59 13/13/13".split(),
    *(text.encode() for text in ("日本", "١٢", "²", "\u2028", "\ufeff", "İ", "\x85")),
    *(b"", b" ", b"\t", b"\n", b"\r", b"\x0b", b"\0", b"\x1b[2J", b"\xff", b"\xed\xa0\x80"),
    b"[" * 3000,
    b"x" * 3000,
]
VALUES = [
    *(None, True, False, 0, 1, 2, -1, -2, 0.5, 70_000, 2**31, 2**40, 2**63 - 1, -(2**63), 2**64),
    *(1e19, 1e39, 1e100, -1e100, 1e308, -1e308, float("nan"), float("inf"), 5e-324),
    *(
        "",
        " ",
        "0",
        "nan",
        "inf",
        "a\nb",
        "\0",
        "\ud800",
        "日本",
        "x" * 1024,
        "😀" * 1024,
        "x" * 1025,
    ),
    *("9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59", "2024-02-30", "AAAA", "O"),
    *([], {}, [[]], [None], [0.5], [[0.5, 0.5]], [-1], [2**40], {"a": 1}),
]
_PACKED = [
    *(
        struct.pack("<" + kind, value)
        for kind in "fd"
        for value in (float("nan"), float("inf"), -3e38)
    ),
    *(struct.pack("<" + kind, value) for kind in "hiq" for value in (-1, -2, 0, 3, 32767)),
    *(struct.pack("<q", value) for value in (2**31 - 1, 2**35, 2**63 - 1, -(2**63))),
]
_NUMBER = re.compile(rb"-?\d[\d.]*(?:e[-+]?\d+)?")
_TOKEN = re.compile(rb"[\w.+-]+|.", re.DOTALL)


def damaged_bytes(random, data):
    """As a disk or a copy would. Mostly of the same length."""
    at, data = random.randrange(len(data) or 1), bytearray(data)
    match random.randrange(10):
        case 0 | 1 | 2 if data:
            data[at] ^= 1 << random.randrange(8)
        case 3 | 4 | 5:
            value = random.choice(_PACKED)
            at -= at % len(value)
            data[at : at + len(value)] = value
        case 6 | 7:
            size = len(data[at : at + random.choice([1, 8, 64, 4096])])
            data[at : at + size] = random.choice(
                [bytes(size), b"\xff" * size, random.randbytes(size)]
            )
        case 8:
            del data[at : at + random.choice([1, 16, len(data)])]
        case _:
            source = random.randrange(len(data) or 1)
            data[at:at] = data[source : source + random.choice([1, 16, 256])]
    return bytes(data)


def damaged_text(random, text):
    """A number, a word or a line becomes another."""
    lines = text.split(b"\n")
    at = random.randrange(len(lines))
    line, kind = lines[at], random.randrange(10)
    if kind < 7 and (found := list((_NUMBER if kind < 4 else _TOKEN).finditer(line))):
        start, end = random.choice(found).span()
        others = [NUMBERS, NUMBERS if kind < 4 else WORDS, [one[0] for one in found], WORDS]
        lines[at] = line[:start] + random.choice(random.choice(others)) + line[end:]
    elif kind == 7:
        lines[at : at + 1] = random.choice([[], [line, line], [random.choice(lines)]])
    elif kind == 8:
        lines[at] = line.replace(random.choice([b" ", b",", b"."]), random.choice(WORDS)[:9])
    else:
        return damaged_bytes(random, text)
    return b"\n".join(lines)


def damaged_value(random, value):
    """One part of a JSON value is replaced, dropped or repeated."""
    if not (value and isinstance(value, dict | list)) or random.random() < 0.05:
        if type(value) is int and random.random() < 0.4:
            return value + random.choice([-1, 1, -8, 8, 1000])
        return random.choice(VALUES)
    value = value.copy()
    at = random.choice(list(value)) if isinstance(value, dict) else random.randrange(len(value))
    if (draw := random.random()) < 0.08:
        del value[at]
    elif draw < 0.16 and isinstance(value, list):
        value.append(value[at])
    else:
        value[at] = damaged_value(random, value[at])
    return value


def damaged_json(random, text):
    return json.dumps(damaged_value(random, json.loads(text))).encode()


def repeatedly(damage, random, data):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        data = damage(random, data)
    return data
