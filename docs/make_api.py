"""Writes docs/api.md from the code: python docs/make_api.py."""

import ast
import importlib
import inspect
import textwrap
from pathlib import Path
from typing import Any

import modeling_gpt1
from gpt1_command import COMMANDS
from modeling_gpt1.support.interface import Setting

PAGE = Path(__file__).with_name("api.md")
_PACKAGES = ("modeling_gpt1", "modeling_gpt1.data", "modeling_gpt1.training", "modeling_gpt1.analysis")
_SHARED = {"ColumnOptions": "Column keywords", "TableOptions": "Table keywords", "CorpusSource": "Corpus keywords"}
_CONSTANTS = {
    "RELEASED_MODEL": "The Hub id of the 2018 weights.",
    "TASKS": "The paper's tasks by name. Each has `transform`, `labels`, `metric` and `head_config`.",
}
_HEAD = """\
# API reference

Made from the code by `make format`. Each subcommand is a function whose keywords are its flags:
see [Python and the command](interface.md).
"""


def _table(settings: list[Setting]) -> str:
    rows = ["| Keyword | Default | |", "|---|---|---|"]
    for setting in settings:
        default = "required" if setting.is_required else f"`{setting.default!r}`"
        text = setting.help.replace("\n", ". ").replace("|", "\\|")
        rows.append(f"| {', '.join(f'`{name}`' for name in (setting.name, *setting.aliases))} | {default} | {text} |")
    return "\n".join(rows)


def _subcommand(name: str, shared: dict[str, dict[str, Setting]]) -> str:
    function = getattr(modeling_gpt1, name)
    interface, parameters = function.interface, inspect.signature(function).parameters.values()
    first = ", ".join(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    own = [each for each in interface.settings.values() if each.group not in _SHARED]
    parts = [f"### `{name}({first}, ...)`", interface.description, _table(own)]
    for group, title in _SHARED.items():
        if theirs := {key: each for key, each in interface.settings.items() if each.group == group}:
            shared.setdefault(title, {}).update(theirs)
            link = f"[{title}](#{title.lower().replace(' ', '-')})"
            parts.append(textwrap.fill(f"{link}: {', '.join(f'`{key}`' for key in theirs)}.", 120))
    return "\n\n".join(parts)


def _definition(name: str, value: Any) -> str:
    """From the source, which does not change with the libraries' releases."""
    if name in _CONSTANTS:
        return f"### `{name}`\n\n{_CONSTANTS[name]}"
    (node,) = (x for x in ast.parse(Path(inspect.getfile(value)).read_bytes()).body if getattr(x, "name", "") == name)
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    members = [node] if isinstance(node, ast.FunctionDef) else node.body
    blocks = []
    for member in members:
        if isinstance(member, ast.FunctionDef) and (member is node or member.name in ("forward", "adapt_to")):
            for argument in ast.walk(member.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            call = f"{member.name}({ast.unparse(member.args).removeprefix('self, ')})"
            blocks.append(textwrap.fill(call, 116, subsequent_indent="    "))
    text, _, arguments = (ast.get_docstring(node) or "").partition("\n\nArgs:\n")
    listed = (
        "  " + line.strip() if line.startswith(" " * 8) else "- " + line.strip() for line in arguments.splitlines()
    )
    code = "```text\n" + "\n".join(blocks) + "\n```" if blocks else ""
    return "\n\n".join(filter(None, (f"### `{name}`", code, text, "\n".join(listed))))


def make() -> str:
    shared: dict[str, dict[str, Setting]] = {}
    commands = [_subcommand(name.replace("-", "_"), shared) for name in COMMANDS]
    sections = []
    for package in map(importlib.import_module, _PACKAGES):
        sections.append(f"## `{package.__name__}`")
        for name in package.__all__:
            if not hasattr(value := getattr(package, name), "interface"):
                sections.append(_definition(name, value))
    groups = [f"### {title}\n\n{_table(list(settings.values()))}" for title, settings in shared.items()]
    return "\n\n".join([_HEAD.strip(), "## The subcommands", *commands, *groups, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(make(), encoding="utf-8")
