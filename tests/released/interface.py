"""What users can depend on, as plain data: a name for each part, and facts about it.

At a release, keep it for good, beside the files of earlier releases:

    python -m tests.released.interface > tests/released/VERSION.json

`breaks.py` says which facts may change, and in which direction.
"""

import inspect
import io
import json
import pkgutil
import tempfile
import typing
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path

import lightgbm
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from msgspec import inspect as types
from prometheus_client.parser import text_string_to_metric_families

import boltzflow.operators
import producers
from flows import messages
from flows.cli.app import build_app
from flows.codecs.decoding import Decoder
from flows.errors import JobError
from flows.job.metrics import JobMetrics
from flows.monitor.page import serve_page
from flows.settings.loading import SECTIONS, load_settings
from flows.settings.setup import load_setup
from flows.settings.tree import Settings
from learners.engine.counts import COUNTS
from learners.registry import LEARNERS, learner_class
from producers.messages import formats

_PYTHON_NAMES = (
    *(f"boltzflow:{name}" for name in boltzflow.__all__ if name != "operators"),
    *(f"boltzflow.operators:{name}" for name in boltzflow.operators.__all__),
    *(f"producers:{name}" for name in producers.__all__),
    "flows.graph:dataflow",
)
_BAD_EVENTS = {
    "not JSON": b"{",
    "too long": b" " * 2_000_000,
    "too few features": b'{"id": 1, "features": [1]}',
    "other feature names": formats.binary_event(formats.Header(1, layout=1), bytes(8)),
    "a later version": b'{"id": 1, "features": [1, 2], "version": 999}',
}


def interface():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_example(folder)
        return dict(
            [
                *_command("boltzflow", typer.main.get_command(build_app())),
                *_inputs("setting", types.type_info(Settings)),
                *_variables(),
                *_learners(),
                *_messages(),
                *_dead_letter_kinds(folder),
                *((f"count {name}", {}) for name in COUNTS),
                *_http(),
                *_backtest(folder),
                *(part for name in _PYTHON_NAMES for part in _python(name)),
            ]
        )


def _command(name, command):
    yield name, {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        facts = {
            "takes": _flag_values(typing.get_type_hints(command.callback)[each.name]),
            "repeats": each.multiple or each.nargs == -1,
            "required": each.required,
        }
        facts |= {} if each.required else {"default": _plain(each.default)}
        if each in arguments:
            yield f"{name} argument-{arguments.index(each) + 1}", facts
        else:
            yield from ((f"{name} {flag}", facts) for flag in each.opts + each.secondary_opts)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", subcommand)


def _flag_values(hint):
    """On a command line, text takes numbers too."""
    wider = {"str": ["str", "float", "int"], "custom": ["str"], "float": ["float", "int"]}
    kinds = (kind.removeprefix("list of ") for kind in _alternatives(types.type_info(hint)))
    return sorted({each for kind in kinds for each in wider.get(kind, [kind])} - {"none"})


def _inputs(name, struct):
    yield name, {}
    for field in struct.fields:
        own = f"{name} {field.encode_name}"
        if isinstance(field.type, types.StructType):
            yield from _inputs(own, field.type)
            continue
        facts = {"takes": _alternatives(field.type), "required": field.required}
        if field.default is not msgspec.NODEFAULT and not isinstance(field.default, msgspec.Raw):
            facts["default"] = _plain(field.default)
        yield own, facts | _bounds(field.type)


def _outputs(name, struct):
    yield name, {}
    for field in struct.fields:
        own = f"{name} {field.encode_name}"
        for part in _parts(field.type):
            if isinstance(part, types.StructType):
                yield from _outputs(own, part)
        # A field at its default is left out, so readers must know that default.
        omitted = not field.required and struct.cls.__struct_config__.omit_defaults
        facts = {"default": _plain(field.default)} if omitted else {"always": True}
        yield own, {"gives": _alternatives(field.type)} | facts


def _parts(kind):
    kind = kind.type if isinstance(kind, types.Metadata) else kind
    if isinstance(kind, types.UnionType):
        return [part for each in kind.types for part in _parts(each)]
    return [kind]


def _alternatives(kind):
    found = []
    for part in _parts(kind):
        if isinstance(part, types.LiteralType):
            found += map(repr, part.values)
        elif isinstance(part, types.CollectionType):
            found += [f"list of {each}" for each in _alternatives(part.item_type)]
        elif isinstance(part, types.DictType):
            found += [f"table of {each}" for each in _alternatives(part.value_type)]
        else:
            found.append(type(part).__name__.removesuffix("Type").lower())
    return sorted(found)


def _bounds(kind):
    facts = {"ge": "lowest", "gt": "lowest", "min_length": "lowest"}
    facts |= {"le": "highest", "lt": "highest", "max_length": "highest"}
    return {
        fact: bound
        for part in _parts(kind)
        for attribute, fact in facts.items()
        if (bound := getattr(part, attribute, None)) is not None
    }


def _variables():
    """Those that are heard: an odd value changes the settings, or is refused."""
    paths = ["config", "learner_name"] + [
        f"{name}_{key}" for name, table in SECTIONS.items() for key in table.__struct_fields__
    ]
    for variable in (f"BOLTZFLOW_{path.upper()}" for path in paths):
        try:
            heard = load_settings(environment={variable: "odd"}) != Settings()
        except (JobError, producers.InputError, FileNotFoundError):
            heard = True
        if heard:
            yield f"variable {variable}", {}


def _learners():
    for name in LEARNERS:
        learner = learner_class(name)
        yield from _inputs(f"learner {name}", types.type_info(learner.Options))
        yield f"learner {name}", {"takes": sorted(learner.feedback)}


def _messages():
    for name in ("Header", "Event", "Label"):
        yield from _inputs(f"message {name}", types.type_info(getattr(formats, name)))
    for name in ("Decision", "Outcome", "DeadLetter", "Progress"):
        yield from _outputs(f"message {name}", types.type_info(getattr(messages, name)))
    yield "message binary", {"example": formats.binary_event(formats.Header("a"), bytes(4)).hex()}


def _dead_letter_kinds(folder):
    decoder = Decoder(load_setup(load_settings(None, {"models.path": folder / "models"}, {})))
    cases = [(decoder.events, *case) for case in _BAD_EVENTS.items()]
    cases.append((decoder.labels, "an unknown label", b'{"id": 1, "label": "odd"}'))
    for decode, case, message in cases:
        yield f"dead letter for {case}", {"kind": decode([message], lambda _: 0)[1][0].kind}


def _http():
    metrics = JobMetrics()
    metrics.observe(0, {}, {"allow": 0}, 0, 0, 0, 0, 0, 0)
    with closing(metrics.serve("0")) as job, closing(serve_page(None, "0")) as monitor:
        yield from ((f"route of the job {path}", {}) for path in job.routes)
        yield from ((f"route of the monitor {path}", {}) for path in monitor.routes)
        yield from _keys("/health", json.loads(job.routes["/health"](None).body))
        text = job.routes["/metrics"](None).body.decode()
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("boltzflow") else ():
            fate = f" {sample.labels['fate']}" if "fate" in sample.labels else ""
            facts = {"type": family.type, "labels": sorted(sample.labels)}
            yield f"metric {sample.name}{fate}", facts


def _write_example(folder):
    rows = np.random.default_rng(0).random((200, 2))
    labels = (rows[:, 0] > 0.5) ^ (np.arange(200) % 9 == 0)
    dataset = lightgbm.Dataset(rows, labels, feature_name=["a", "b"])
    (folder / "models").mkdir()
    model = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, dataset, 3)
    model.save_model(folder / "models" / "model.txt")
    times = 1_700_000_000_000 + 60_000 * np.arange(200)
    columns = {"time": times, "label": labels.astype(int), "a": rows[:, 0], "b": rows[:, 1]}
    pq.write_table(pa.table(columns), folder / "table.parquet")


def _backtest(folder):
    out, flags = folder / "out", ["--feedback", "selective", "--audit", 0.5, "--seed", 1]
    _run("backtest", folder / "table.parquet", "--models", folder / "models", "--out", out, *flags)
    yield from ((f"backtest file {path.name}", {}) for path in sorted(out.iterdir()))
    for column in pq.read_schema(out / "decisions.parquet"):
        yield f"decisions.parquet {column.name}", {"type": str(column.type)}
    yield from _keys("summary.json", json.loads((out / "summary.json").read_text()))
    yield from _keys(
        "state inspect", json.loads(_run("state", "inspect", "--state", out / "state"))
    )


def _run(*arguments):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        build_app()(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def _keys(name, value):
    """But not the learners' experts, which are data."""
    if isinstance(value, list):
        for each in value:
            yield from _keys(name, each)
    elif isinstance(value, dict) and not name.endswith(("decided_by", "weights")):
        for key, each in value.items():
            yield f"{name} {key}", {}
            yield from _keys(f"{name} {key}", each)


def _python(path):
    found, name = pkgutil.resolve_name(path), f"python {path.replace(':', '.')}"
    if not inspect.isclass(found):
        yield from _signature(name, found)
        return
    bases = [each.__name__ for each in found.__mro__ if each.__module__ == "builtins"]
    yield name, {"takes": sorted(bases)}
    for method, function in inspect.getmembers(found, inspect.isfunction):
        if not method.startswith("_") or method.endswith("__"):
            yield from _signature(f"{name}.{method}", function)


def _signature(name, function):
    yield name, {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        facts = {"required": not stars and each.default is each.empty}
        if each.default is not each.empty:
            facts["default"] = _plain(each.default)
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            facts["keyword"] = True
        yield f"{name} {stars or each.name}", facts


def _plain(value):
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in interface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
