"""One LightGBM text model, read without LightGBM, whose own reader aborts on a damaged file."""

import codecs
import math
import re
from dataclasses import dataclass

from learners.classifiers.model_file import Listings, ModelFile
from learners.classifiers.nodes import LimitError
from learners.classifiers.pandas_categories import placement
from learners.classifiers.trees import (
    COUNT_FIELDS,
    SCORING_FIELDS,
    DamageError,
    Fields,
    count_lines,
    parse_trees,
)
from learners.errors import LearnerError

_OLD = b"tree\nversion=v2\n"
_AS_SPACES = bytes.maketrans(b"\t\v\f", b"   ")
_IN_NUMBERS = b" 0123456789+-.eE" + b"infinity INFINITY nan NAN"


@dataclass(frozen=True, kw_only=True)
class LightGbmFile(ModelFile):
    """A model that LightGBM itself can score too."""

    checked_text: str
    """The lines that scoring needs and no others, which makes them safe to give to LightGBM."""


def normalised(content: bytes) -> bytes:
    """The text as LightGBM wrote it, before an editor or git on Windows saved it again."""
    content = content.removeprefix(codecs.BOM_UTF8)
    return content.replace(b"\r", b"" if b"\n" in content else b"\n").strip() + b"\n"


def parse_lightgbm(name: str, text: bytes, _: Listings) -> LightGbmFile:
    end = _end_of_trees(text)
    tail = text[end:].decode(errors="replace")
    # The category values come last, and without them a model would score wrongly in silence.
    ends = ("\nend of parameters\n", "\npandas_categorical:")
    if not (any(mark in tail for mark in ends) or text.startswith(_OLD)):
        raise DamageError("it is cut short")
    head, *blocks = text[:end].split(b"\nTree=")
    header = dict(line.partition("=")[::2] for line in head.decode().split("\n"))
    if not blocks:
        raise DamageError("it has no trees")
    _check_sizes(header, blocks)
    width, outputs = _count(header, "max_feature_idx") + 1, _count(header, "num_class")
    if not outputs or outputs != _count(header, "num_tree_per_iteration") or len(blocks) % outputs:
        raise DamageError(f"{len(blocks):,} trees do not fit num_class={outputs}")
    names, infos = (header.get(key, "").split(" ") for key in ("feature_names", "feature_infos"))
    if not len(names) == len(set(names) - {""}) == len(infos) == width:
        raise DamageError(f"its header does not name {width:,} different features")
    sigmoid = _sigmoid(header.get("objective", "custom"), outputs)
    fields = [_fields(block, SCORING_FIELDS) for block in blocks]
    placed = placement(tail, infos)
    return LightGbmFile(
        name=name,
        trees=parse_trees(fields, width),
        outputs=outputs,
        sigmoid=sigmoid,
        averaged="average_output" in header,
        width=width,
        feature_names=None if names == [f"Column_{n}" for n in range(width)] else tuple(names),
        categories={column: values for column, (values, _) in placed.items()},
        aliases={column: aliases for column, (_, aliases) in placed.items()},
        zero_to_one=frozenset(n for n, info in enumerate(infos) if info == "[0:1]"),
        checked_text=_checked_text(header, width, fields),
    )


def text_with_counts(file: LightGbmFile, text: bytes) -> str:
    """`checked_text` with each node's number of training rows, which contributions need."""
    blocks = text[: _end_of_trees(text)].split(b"\nTree=")[1:]
    try:
        lines = count_lines([_fields(block, COUNT_FIELDS) for block in blocks], file.trees)
    except DamageError:
        raise LearnerError(f"{file.name} lacks the counts of its training rows") from None
    head, *trees = file.checked_text.split("\nTree=")
    counted = (tree.replace("\n", f"\n{own}\n", 1) for tree, own in zip(trees, lines, strict=True))
    return "\nTree=".join([head, *counted])


def _end_of_trees(text: bytes) -> int:
    """Before LightGBM 2.2, only the next section marked it."""
    if (end := text.rfind(b"\nend of trees\n")) >= 0:
        return end
    if (end := text.rfind(b"\n\nfeature importances:\n")) < 0:
        raise DamageError("it is cut short, or has lost its line 'end of trees'")
    if not text.startswith(_OLD):
        raise LimitError("it is too old: train and save it again, with LightGBM 2.1 or later")
    return end


def _count(header: dict[str, str], key: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", header.get(key, "")):
        raise DamageError(f"its header has no number for {key}")
    return int(header[key])


def _check_sizes(header: dict[str, str], blocks: list[bytes]) -> None:
    """The header's byte counts are the format's only checksum: they notice one lost digit."""
    sizes = [str(len(block) + len(b"\nTree=")) for block in blocks]
    if "tree_sizes" in header and header["tree_sizes"].split() != sizes:
        raise DamageError("its trees do not have the sizes that tree_sizes lists")


def _fields(block: bytes, wanted: frozenset[bytes]) -> Fields:
    """LightGBM must read the very numbers that we check. It would stop at a NUL, and read 0 after
    a tab and for 0x1F."""
    lines = (line.partition(b"=") for line in block.translate(_AS_SPACES).split(b"\n"))
    fields = {name: value for name, _, value in lines if name in wanted}
    for name, value in fields.items():
        if value.translate(None, _IN_NUMBERS):
            raise DamageError(f"a {name.decode()} line holds something that is no number")
    return fields


def _sigmoid(objective: str, outputs: int) -> float:
    several = f"num_class:{outputs}" if outputs > 1 else "$^"
    sloped = f"multiclassova {several}" if outputs > 1 else "binary"
    if match := re.fullmatch(rf"{sloped} sigmoid:(\d+\.?\d*(e[-+]\d+)?)", objective, re.ASCII):
        if 0 < float(match[1]) < math.inf:
            return float(match[1])
    elif re.fullmatch(f"multiclass {several}", objective):
        return 0.0
    elif objective == "cross_entropy" and outputs == 1:
        return 1.0
    raise LimitError(
        f"it is not a classifier: its objective is {objective[:60]!r}, where binary, "
        "cross_entropy, multiclass or multiclassova is needed"
    )


def _checked_text(header: dict[str, str], width: int, fields: list[Fields]) -> str:
    kept = ("num_class", "num_tree_per_iteration", "max_feature_idx", "objective")
    lines = ["tree", "label_index=0", *(f"{key}={header[key]}" for key in kept)]
    lines += ["average_output"] * ("average_output" in header)
    lines.append("feature_names=" + " ".join(f"Column_{n}" for n in range(width)))
    lines.append("feature_infos=" + " ".join(["none"] * width))
    text = ["\n".join(lines).encode()]
    for number, tree in enumerate(fields):
        text.append(b"\n\nTree=%d" % number)
        for name, value in tree.items():
            text += b"\n", name, b"=", value
    return b"".join([*text, b"\n\nend of trees\n\npandas_categorical:null\n"]).decode()
