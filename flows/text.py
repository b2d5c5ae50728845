"""Figures and users' names as text: one set of formats for logs, the terminal and pages.

A figure that is None, NaN or infinite is shown as `UNKNOWN`.
"""

import math
import re
import unicodedata
import zlib
from datetime import datetime, timedelta

UNKNOWN = "–"
CHALLENGERS = "challengers"
"""The name under which all retrained models are shown together."""
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
EARLIEST, LATEST = ((end - _EPOCH) // _MILLISECOND for end in (datetime.min, datetime.max))
"""The times that have a date, in milliseconds since 1970."""

# What Python calls printable but draws nothing, and then the signs that `name` itself writes.
_DISGUISED = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef␣⍽⟨]"
)


def printable(text: str) -> str:
    """A sentence without control characters, with which an id could drive the terminal."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else repr(char)[1:-1]
        for char in text
    )


def name(text: str, limit: int | None = 48) -> str:
    """A user's key or id, written so that it can be seen and told from any other.

    One longer than `limit` loses its middle, and gains a checksum of the whole.
    """
    if limit is not None and len(text) > limit:
        checksum = zlib.crc32(text.encode(errors="surrogatepass")) % 16**6
        part = max(1, (limit - 9) // 2)
        return f"{name(text[:part], None)}…{name(text[-part:], None)} #{checksum:06x}"
    shown = "".join(map(_visible, " " + text, text))
    return re.sub(" {2,}|^ | $", lambda spaces: "␣" * len(spaces[0]), shown) or "⟨empty⟩"


def _visible(before: str, char: str) -> str:
    if char == "\xa0":
        return "⍽"
    # An accent typed after its letter looks like the accented letter.
    composes = unicodedata.normalize("NFC", before) + char != unicodedata.normalize(
        "NFC", before + char
    )
    plain = char.isprintable() and not composes and not _DISGUISED.match(char)
    return char if plain else f"⟨U+{ord(char):04X}⟩"


def count(value: float | None) -> str:
    return UNKNOWN if value is None or not math.isfinite(value) else decimal(value, 0)


def counted(number: float, one: str, several: str = "") -> str:
    """As in "1 row is" and "2 rows are". `several` is by default `one` with an s."""
    return f"{count(number)} {one if count(number) == '1' else several or f'{one}s'}"


def amount(value: float | None, currency: str | None = None) -> str:
    """Whole from 100 up, and else to three digits, or with a currency to cents."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    size = abs(value)
    if 0 < size < 1e-6:
        return "≈" + amount(0, currency)
    places = max(0, 2 - int(f"{size:.2e}".partition("e")[2]))
    while places and round(size, places - 1) == size:
        places -= 1
    if currency and size < 100 and size % 1:
        places = max(places, 2)
    return with_currency(decimal(value, places), currency)


def with_currency(figure: str, currency: str | None) -> str:
    """A sign such as $ goes before the digits, and a word such as EUR after them."""
    if not currency:
        return figure
    if currency[-1].isalpha():
        return f"{figure} {printable(currency)}"
    digits = figure.removeprefix("−")
    return figure.removesuffix(digits) + printable(currency) + digits


def percent(share: float | None) -> str:
    """To one decimal, or under 1% to two digits. Only 0 and 1 are shown as none and all."""
    if share is None or not math.isfinite(value := 100 * share):
        return UNKNOWN
    if 0 < abs(value) < 0.001:
        return "<0.001%" if value > 0 else "≈0%"
    if 99.95 <= value < 100 - 1e-9:
        return ">99.9%"
    return decimal(value, max(1, 1 - int(f"{value:.1e}".partition("e")[2]))) + "%"


def signed(figure: str) -> str:
    """A formatted figure as a change: with a plus, if it is above zero."""
    return "+" + figure if re.match("[^−<>≈]*[1-9]", figure) and figure[0] != "−" else figure


def decimal(value: float, places: int) -> str:
    """With separators and a true minus. Past a float's digits, with a power of ten."""
    if abs(value) >= 1e15:
        return scientific(value)
    return f"{value:z,.{places}f}".replace("-", "−")


def scientific(value: float) -> str:
    digits, _, power = f"{value:.2e}".partition("e")
    digits = digits.rstrip("0").rstrip(".").replace("-", "−")
    return f"{digits}×10{str(int(power)).translate(_SUPERSCRIPTS)}"


def span(milliseconds: float | None) -> str:
    if milliseconds is None or not math.isfinite(milliseconds):
        return UNKNOWN
    unit, size = next((each for each in _UNITS if abs(milliseconds) >= each[1]), _UNITS[-1])
    return decimal(milliseconds / size, 1).removesuffix(".0") + f" {unit}"


def day(milliseconds: float | None) -> str:
    """As in "3 Mar 2024"."""
    if milliseconds is None or not math.isfinite(milliseconds):
        return UNKNOWN
    time = utc(milliseconds)
    return f"{time.day} {time:%b} {time.year}"


def moment(milliseconds: float | None, seconds: bool = False) -> str:
    """As in "3 Mar 2024 14:05 UTC"."""
    if milliseconds is None or not math.isfinite(milliseconds):
        return UNKNOWN
    return f"{day(milliseconds)} {utc(milliseconds):%H:%M{':%S' * seconds}} UTC"


def utc(milliseconds: float) -> datetime:
    """The time so long after 1970, or the nearest that the years 1 to 9999 have."""
    return _EPOCH + _MILLISECOND * min(max(int(milliseconds), EARLIEST), LATEST)
