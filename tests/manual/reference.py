"""`python -m tests.manual.reference` writes docs/commands.md from the help texts, and python.md."""

from enum import Enum
from typing import get_args, get_type_hints

from tests.manual import python_reference
from tests.manual.pages import DOCS, command_tree

PAGE = DOCS / "commands.md"

_INTRODUCTION = """\
# Commands

<!-- Written by `python -m tests.manual.reference` from the help texts. Change those instead. -->

`boltzflow COMMAND --help` prints the same text as this page. A value in parentheses is the \
default. A flag overrides the [setting](settings.md) that it stands for.
"""
_GUIDES = {
    "train": "[Models](models.md#training)",
    "backtest": "[Backtest](backtest.md)",
    "replay": "[Tables](tables.md#replay)",
    "check": "[Monitoring](monitoring.md#check)",
    "run": "[Recipes](recipes.md#going-live)",
    "monitor": "[The monitor](monitor.md)",
    "explain": "[Explaining a decision](explain.md)",
    "estimate": "[Estimates](estimates.md)",
    "resend": "[Monitoring](monitoring.md#resend)",
    "state": "[State](state.md)",
    "ember": "[EMBER](ember.md)",
    "simulate": "[Results](results.md#the-papers-simulations)",
}


def reference():
    commands = command_tree().commands
    index = [
        (f"[`{name}`](#{name})", _text(command.help), _GUIDES.get(name, ""))
        for name, command in commands.items()
    ]
    parts = [_INTRODUCTION, _table(("Command", "Does", "More"), index)]
    for name, command in commands.items():
        parts += _section([name], command)
    return "\n".join(parts)


def _section(path, command):
    yield f"{'#' * (len(path) + 1)} {' '.join(path)}\n"
    yield f"{_text(command.help)}\n"
    if subcommands := getattr(command, "commands", None):
        for name, subcommand in subcommands.items():
            yield from _section([*path, name], subcommand)
        return
    hints = get_type_hints(command.callback)
    names = {each: _name(each, hints[each.name]) for each in command.params if not each.hidden}
    needed = [name for each, name in names.items() if each.required or _is_argument(each)]
    yield f"```text\n{' '.join(['boltzflow', *path, *needed])} [OPTIONS]\n```\n"
    rows = [(f"`{name}`", _meaning(each)) for each, name in names.items()]
    yield _table(("Argument", "Meaning"), rows)


def _is_argument(parameter):
    return parameter.param_type_name == "argument"


def _name(parameter, hint):
    if _is_argument(parameter):
        return parameter.metavar or parameter.name.upper()
    flags = " / ".join(parameter.opts + parameter.secondary_opts)
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or _value(parameter, hint)}"


def _value(parameter, hint):
    kinds = get_args(hint) or (hint,)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return "|".join(choice.value for choice in hint)
    if all(isinstance(kind, str) for kind in kinds):
        return "|".join(kinds)
    return "N" if int in kinds else parameter.name.upper()


def _meaning(parameter):
    text, default = _text(parameter.help), getattr(parameter.default, "value", parameter.default)
    if default is not None and default is not False and not parameter.required:
        shown = "on" if default is True else f"`{default}`"
        text = f"{text.removesuffix('.')} ({shown}).".lstrip()
    return f"{text} Repeatable." if parameter.multiple and "epeat" not in text else text


def _text(help_text):
    return " ".join((help_text or "").split())


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines = [f"| {line} |\n" for line in lines]
    return lines[0] + "|---" * len(header) + "|\n" + "".join(lines[1:])


if __name__ == "__main__":
    PAGE.write_text(reference())
    python_reference.PAGE.write_text(python_reference.reference())
