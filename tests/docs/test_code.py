"""The docs' Python and shell commands run in the order of their page, with a tiny model under each name."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from modeling_gpt1 import RELEASED_MODEL
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.main import main
from modeling_gpt1.cli.parsing import parse

from ..tiny import ROOT, read_json, sentences, tickets
from .pages import PAGES, code_blocks

LAUNCHERS = ("torchrun", "accelerate")
OTHER_PROGRAMS = ("hf", "lm_eval")  # These need the live Hub.
PAGES_WITH_EXTRAS = ("ecosystem.md", "sharing.md")


@pytest.fixture
def readers_folder(base, book, data_dir, tmp_path, monkeypatch):
    """Holds the files that the pages name. A folder takes precedence over a Hub id of the same name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(base, RELEASED_MODEL)
    shutil.copytree(data_dir, "DATA")
    for name in ("tickets.csv", "labelled.csv", "new.csv"):
        pd.DataFrame(tickets(20)).to_csv(name, index=False)
    pd.DataFrame({"text": sentences(20)}).to_csv("unlabelled.csv", index=False)
    Path("sentences.txt").write_text("\n".join(sentences(3)))
    Path("books").mkdir()
    for name in ("diary.txt", "books/novel.txt"):
        Path(name).write_text(book.read_text()[:5000])


def run_gpt1(arguments, config):
    """Run the command as it is written, but at a tiny size and with no upload. The last of two equal flags holds."""
    command = arguments[0]
    if command == "app":  # It runs until it is stopped, and has tests of its own.
        parse(SUBCOMMANDS[command], arguments[1:])
        return
    if command == "pretrain" and "--model" not in arguments:
        arguments += ["--config", str(config), "--max_steps", "2"]
    if command == "reproduce" and "--tasks" not in arguments:
        arguments += ["--tasks", "rte", "--num_train_epochs", "1"]
    if command == "reproduce" and "--seeds" in arguments:
        arguments += ["--seeds", "1", "2"]
    if command in ("ablate", "transfer") or "--seeds" in arguments or "--lora_rank" in arguments:
        arguments += ["--num_train_epochs", "1"]
    if command == "transfer":
        arguments += ["--layers", "0", "2"]
    if command == "convert":  # It needs a model in the released layout.
        assert main(["export", "--format", "openai", "--output_dir", "stock"]) == 0
        arguments += ["--model", "stock"]
    if command == "upload":
        arguments += ["--dry_run"]
    assert main(arguments) == 0, arguments


def check_benchmark_flags(module, arguments):
    """A benchmark takes minutes, and has tests of its own."""
    source = Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")
    for flag in re.findall(r"--\w+", " ".join(arguments)):
        assert f'"{flag}"' in source, f"{module} has no {flag}"


def run_shell(line, config):
    program, *arguments = shlex.split(line, comments=True)
    if program == "gpt1":
        run_gpt1(arguments, config)
    elif program in LAUNCHERS:
        start = arguments.index("modeling_gpt1") + 1
        assert all((ROOT / word).is_file() for word in arguments[:start] if word.endswith(".yaml"))
        run_gpt1(arguments[start:], config)
    elif program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python":
        check_benchmark_flags(arguments[1], arguments[2:])
    elif program == "pip":
        for extra in re.findall(r"\[(\w+)\]", line):
            assert f'"{extra}": [' in (ROOT / "setup.py").read_text()
    else:
        assert program in OTHER_PROGRAMS or (ROOT / program).is_file()


def as_case(page):
    """TRL loads a model onto the GPU in threads, where a stand-in GPU cannot follow."""
    marks = [pytest.mark.cpu] if page.name == "ecosystem.md" else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if code_blocks(page)])
def test_a_pages_code_runs(page, classifier, configs):
    if page.name in PAGES_WITH_EXTRAS:
        pytest.importorskip("trl", reason="the oldest libraries are installed without the ecosystem")
        shutil.copytree(classifier, "out/tickets")  # These pages start from the quick start's model.
        shutil.copytree(classifier, "USER/NAME")
    python_names = {}
    for number, (language, code) in enumerate(code_blocks(page), 1):
        if language == "python":
            exec(compile(code, f"{page.name}, block {number}", "exec"), python_names)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                run_shell(line, configs["plain"])


@pytest.mark.usefixtures("readers_folder")
def test_the_notebook_runs_to_a_dry_upload():
    names = {}
    for cell in read_json(ROOT / "examples" / "classifier.ipynb")["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["upload"]["url"] is None
    assert "cooking" in names["upload"]["card"]
