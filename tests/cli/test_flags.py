"""Every flag of every subcommand changes what happens, or is refused. The cases are in flag_cases.py.

Each case is compared with the same command without its flag. Since a command repeats itself exactly, a flag that is
ignored fails its test.
"""

import hashlib
import re
import shutil
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

import modeling_gpt1
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.flags import flags_of, interface_of
from modeling_gpt1.cli.help import COMMON_TRAINING_FLAGS

from ..tiny import make, read_json, sentences, tickets
from .flag_cases import CASES, DATA_FLAGS, USUAL_FLAGS, WITHOUT_A_CASE

pytestmark = pytest.mark.cpu  # Runs are compared bit for bit, and on a GPU --bf16 is the default.

# Only these files' contents count. Records, configs and cards would show even a flag that had no effect.
WEIGHT_FILES = ("*.safetensors",)
ANSWER_FILES = (*WEIGHT_FILES, "*.onnx", "*.csv", "tokenizer.json")


def write_tables(folder):
    rows = pd.DataFrame(tickets(40))
    others = pd.DataFrame(tickets(40, seed=1))
    questions = rows.assign(choice1="sat", choice2="ran", more=sentences(40, 3), label=["A", "B"] * 20)
    tables = {
        "rows": rows,
        "others": others,
        "wide": rows.assign(more=sentences(40, 2), again=rows["label"][::-1].tolist(), copy=rows["label"]),
        "gaps": rows.assign(text=["", *rows["text"][1:]]),
        "scores": rows.assign(label=[f"{1 + n % 4},500" for n in range(40)]),
        "numbered": rows.assign(label=[0, 1] * 20),
        "questions": questions,
        "ones": questions.assign(label=1),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    rows.to_parquet(folder / "rows.parquet")
    with pd.ExcelWriter(folder / "sheets.xlsx") as book:
        rows.to_excel(book, sheet_name="first", index=False)
        others.to_excel(book, sheet_name="second", index=False)

    text = rows.to_csv(index=False)
    (folder / "utf16.csv").write_text(text, "utf-16-le")
    (folder / "colons.csv").write_text(text.replace(",", ":"))
    (folder / "title.csv").write_text(f"Tickets,all\n{text}")
    (folder / "bare.csv").write_text(text.partition("\n")[2])
    (folder / "quotes.csv").write_text(f'{text}"a cat,cat\n')
    (folder / "book.txt").write_text("\n".join(sentences(60)))


def write_models(folder, base, data_dir):
    tokenizer = modeling_gpt1.GPT1Tokenizer.from_pretrained(base)
    for name, settings in {"other": {"initializer_range": 0.5}, "lstm": {"lstm_size": 8}}.items():
        model = make(modeling_gpt1.GPT1ForCausalLM, vocab_size=len(tokenizer), **settings)
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    for suffix, start in {"": base, "2": folder / "other"}.items():
        modeling_gpt1.finetune(tickets(40), folder / f"head{suffix}", model=start, max_steps=1)
        modeling_gpt1.export(start, output_dir=folder / f"openai{suffix}")
    modeling_gpt1.finetune(task="race", data_dir=data_dir, output_dir=folder / "race", model=base, max_steps=1)
    modeling_gpt1.train_tokenizer(sentences(50), folder / "vocabulary", merges=10)


@pytest.fixture(scope="module")
def files(base, data_dir, configs, tmp_path_factory):
    """The files that the cases name with `@`."""
    folder = tmp_path_factory.mktemp("files")
    write_tables(folder)
    write_models(folder, base, data_dir)
    shared = {"base": base, "downloads": data_dir, "plain.json": configs["plain"], "lstm.json": configs["lstm"]}
    return shared | {path.name: path for path in folder.iterdir()}


class Outcome(NamedTuple):
    """What a command did. The fields `result`, `report` and `files` are the effects that a case can name."""

    folder: Path
    error: str | None
    warnings: set[str]
    result: object
    report: object
    files: set[Path]


def hashes(folder, patterns):
    """Hash files apart from their paths, which may repeat a flag's value."""
    paths = [path for pattern in patterns for path in folder.rglob(pattern)]
    return sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)


def logged_steps(folder):
    states = [read_json(path) for path in sorted(folder.rglob("trainer_state.json"))]
    return [(entry["step"], sorted(entry)) for state in states for entry in state["log_history"]]


def observe(command, folder, printed):
    _, has_failed, error = printed.err.rpartition(": error: ")
    shown = re.sub(r"OUT\S*", "", printed.out)  # A path is printed as it was typed, whether it was used or not.
    if interface_of(SUBCOMMANDS[command].function).training:
        result = hashes(folder, WEIGHT_FILES)
    else:
        result = (shown, hashes(folder, ANSWER_FILES))
    return Outcome(
        folder=folder,
        error=error if has_failed else None,
        warnings=set(re.findall(r"Warning: .*", printed.err)),
        result=result,
        report=(shown, logged_steps(folder)),
        files={path.relative_to(folder) for path in folder.rglob("*")},
    )


def real_name(command, flag):
    return DATA_FLAGS.get(command, "input_file") if flag == "DATA" else flag


@pytest.fixture
def run(gpt1, files, tmp_path_factory):
    """Run a command with its usual flags and these, in a new working folder or a copy of an earlier run's."""

    def run_command(command, flags, after=None):
        given = {}
        for flag, value in (USUAL_FLAGS[command] | flags).items():
            if str(value).startswith("@"):
                value = files[value.removeprefix("@")]
            if value is not None:
                given[real_name(command, flag)] = value
        folder = tmp_path_factory.mktemp("run")
        if after:
            shutil.copytree(after.folder, folder, dirs_exist_ok=True)
        with chdir(folder):
            gpt1(command, **given, fails=None)
        return observe(command, folder, gpt1.printed)

    return run_command


@pytest.fixture(scope="module")
def earlier_outcomes():
    return {}


@pytest.fixture
def run_once(run, earlier_outcomes):
    """Run a command unless an earlier test has, since many cases share a context."""

    def run_or_recall(command, flags):
        key = repr((command, sorted((USUAL_FLAGS[command] | flags).items())))
        if key not in earlier_outcomes:
            earlier_outcomes[key] = run(command, flags)
        return earlier_outcomes[key]

    return run_or_recall


def each_case(is_wanted):
    cases = [(command, case) for command in CASES for case in CASES[command] if is_wanted(command, case)]
    ids = [f"{command} {case.flag}" for command, case in cases]
    return pytest.mark.parametrize(("command", "case"), cases, ids=ids)


def with_the_flag(case):
    return case.context | {case.flag: case.value}


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_no_flag_is_forgotten(command):
    flags = {flag.name for flag in flags_of(SUBCOMMANDS[command].function)}
    if command in ("finetune", "pretrain"):
        flags.update(COMMON_TRAINING_FLAGS)
    tried = {real_name(command, case.flag) for case in CASES[command]}
    assert flags <= tried | WITHOUT_A_CASE.get(command, set())


@pytest.mark.parametrize("command", [command for command in SUBCOMMANDS if command != "app"])  # It never ends.
def test_a_command_repeats_itself_exactly(command, run, run_once):
    first = run_once(command, {})
    second = run(command, {})
    assert first.error is None
    assert second.result == first.result
    assert second.report == first.report
    assert second.files == first.files


@each_case(lambda command, case: case.effect != "refused")
def test_a_flag_has_its_effect(command, case, run, run_once):
    plain = run_once(command, case.context)
    flagged = run_once(command, with_the_flag(case))
    assert flagged.error is None
    assert getattr(flagged, case.effect) != getattr(plain, case.effect)

    # Nor may a finished run pass over the flag in silence: it refuses, warns, or does as a new run would.
    if command in ("finetune", "pretrain") and plain.error is None and case.flag != "output_dir":
        again = run(command, with_the_flag(case), after=plain)
        has_warned = bool(again.warnings - plain.warnings - flagged.warnings)
        assert again.error or has_warned or getattr(again, case.effect) == getattr(flagged, case.effect)


@pytest.mark.parametrize("command", ["finetune", "pretrain"])
def test_a_finished_run_accepts_its_own_flags_in_silence(command, run, run_once):
    first = run_once(command, {})
    again = run(command, {}, after=first)
    assert again.error is None
    assert again.warnings <= first.warnings
    assert again.result == first.result


@each_case(lambda command, case: case.effect == "refused")
def test_a_flag_is_refused_before_any_work(command, case, run, run_once):
    flagged = run(command, with_the_flag(case))
    assert flagged.error
    assert "unrecognized arguments" not in flagged.error
    assert not flagged.files
    assert flagged.error != run_once(command, case.context).error

    # The message names the flag, its value, or the flag with which it conflicts.
    names = [real_name(command, case.flag)]
    names += [flag for flag, value in case.context.items() if flag != "DATA" and value is not None]
    value = case.value[0] if isinstance(case.value, list) else case.value
    if isinstance(value, str) and len(value) >= 3:
        names.append(Path(value.removeprefix("@")).name)
    assert any(name in flagged.error for name in names), flagged.error
