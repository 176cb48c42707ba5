"""How a command line and a settings file become a function's keywords."""

import shlex

import pytest

from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.parsing import parse


def keywords(command_line):
    name, *argv = shlex.split(command_line)
    return parse(SUBCOMMANDS[name], argv)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("finetune", {}),
        ("finetune --seeds 1 2 3 --learning_rate 1e-4", {"seeds": [1, 2, 3], "learning_rate": 1e-4}),
        ("finetune --fit_head --bf16 --from_scratch", {"fit_head": True, "bf16": True, "from_scratch": True}),
        ("finetune --fit_head false --bf16 no", {"fit_head": False, "bf16": False}),
        ("finetune --skip_rows 0 --seed 42", {"skip_rows": 0, "seed": 42}),
        ("finetune --text_column 007 --sheet true", {"text_column": "007", "sheet": "true"}),
        ("finetune --column_names 1 null --decimal ,", {"column_names": ["1", "null"], "decimal": ","}),
        ("perplexity --input_file a.txt", {"corpus": "a.txt"}),
        ("zero-shot --model a b --tasks cola", {"model": ["a", "b"], "task": ["cola"]}),
        ("upload --no-private out --repo_id a/b", {"private": False, "words": ["out"], "repo_id": "a/b"}),
        ("surprisal --after_newline No", {"after_newline": True, "words": ["No"]}),
        ("generate 1e3 --top_k 0 '[a, b]'", {"words": ["1e3", "[a, b]"], "top_k": 0}),
        ("generate 'It was' -- --help", {"words": ["It was", "--help"]}),
    ],
)
def test_a_command_line_gives_just_what_was_typed(command_line, expected):
    assert keywords(command_line) == expected


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("finetune --learning_rat 1", "Did you mean --learning_rate"),
        ("finetune --seeds one", "--seeds"),
        ("finetune --class_weights some", "balanced"),
        ("zero-shot --task cola rte", "'rte'"),
        ("finetune tickets.csv", "tickets.csv"),
        ("predict --model m", "--input_file is required"),
        ("predict --model m text --input_file f.csv", "not both"),
        ("generate one --prompt two", "not both"),
        ("upload one --checkpoint two --repo_id a/b", "not both"),
        ("upload one two --repo_id a/b", "two"),
        ("generate --on_text print", "--on_text"),
    ],
)
def test_a_mistake_gets_one_line(gpt1, command_line, message):
    assert message in gpt1(*shlex.split(command_line), fails=True)
    assert len(gpt1.printed.err.splitlines()) == 1


SETTINGS = """
learning_rate: 1e-3
max_steps: 5
eval_strategy: no
freeze_backbone: true
seeds:
column_names: [text, 010]
lr_scheduler_kwargs: {min_lr_rate: 0.5}
"""


def test_settings_are_read_as_if_typed_and_typed_flags_override_them(tmp_path):
    (tmp_path / "run.yaml").write_text(SETTINGS)
    assert keywords(f"finetune --max_steps 2 --settings {tmp_path}/run.yaml --freeze_backbone false") == {
        "learning_rate": 1e-3,
        "max_steps": 2,
        "eval_strategy": "no",
        "freeze_backbone": False,
        "column_names": ["text", "010"],
        "lr_scheduler_kwargs": '{"min_lr_rate": 0.5}',
    }


def test_settings_can_set_switches_and_typed_words_override_them(tmp_path):
    (tmp_path / "upload.yaml").write_text("checkpoint: old\nrepo_id: a/b\nprivate: false\ndry_run: yes")
    expected = {"repo_id": "a/b", "private": False, "dry_run": True, "words": ["out"]}
    assert keywords(f"upload out --settings {tmp_path}/upload.yaml") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("temperatur: 1", "Did you mean --temperature"),
        ("- a", "flag: value"),
        ("a: [", "line 1"),
        ("seed: x", "--seed"),
        ("model: [a, b]", "one value"),
        ("settings: other.yaml", "another"),
    ],
)
def test_a_faulty_settings_file_is_explained(gpt1, content, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(content)
    error = gpt1("generate", settings=tmp_path / "bad.yaml", fails=True)
    assert "bad.yaml" in error
    assert message in error
