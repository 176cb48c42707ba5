"""What the command shows, and how it takes its flags."""

import io
import logging
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import save_file

from gpt1_command import COMMANDS
from modeling_gpt1 import predict
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.main import main
from modeling_gpt1.training import plots

from ..tiny import ROOT, read_json, weights


@pytest.fixture
def flags(base, classifier, tmp_path):
    table = classifier.with_name("train.csv")
    return {"model": base, "train_file": table, "transform": "classification", "output_dir": tmp_path / "out"}


@pytest.fixture
def library_warnings(caplog):
    """transformers' logger does not pass its records on."""
    caplog.set_level(logging.WARNING, "transformers")  # which importing minicons raises
    logging.getLogger("transformers").addHandler(caplog.handler)
    yield caplog
    logging.getLogger("transformers").removeHandler(caplog.handler)


@pytest.mark.parametrize(("flag", "shown"), [("--help", "finetune"), ("--version", "gpt1 0.")])
def test_help_and_version_need_no_torch(flag, shown):
    script = "import sys; sys.modules['torch'] = None; import gpt1_command; gpt1_command.main()"
    assert shown in subprocess.check_output([sys.executable, "-c", script, flag], cwd=ROOT, text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_screen_and_any_console(gpt1, command):
    short, full = gpt1(command, help=True), gpt1(command, help_all=True)
    assert len(short.splitlines()) <= 80
    assert short.isascii()
    assert short.index(f"example:\n  gpt1 {command}") < short.index("flags:")
    named = {word for example in SUBCOMMANDS[command].examples for word in shlex.split(example) if word[:2] == "--"}
    assert named <= set(re.findall(r"^  (--\w+)", short, re.MULTILINE)) <= {"--help_all", *re.findall(r"--\w+", full)}


def test_help_has_the_real_defaults_and_help_all_the_rest(gpt1, monkeypatch):
    assert re.search(r"--learning_rate.*6.25e-05\n(.*\n)*.*--total_batch_size.*32\n", gpt1("finetune", help=True))
    assert re.search(r"--learning_rate.*0.00025\n(.*\n)*.*--total_batch_size.*64\n", gpt1("pretrain", help=True))
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit):
        main(["finetune", "--help_all"])
    assert b"--adam_epsilon" in console.buffer.getvalue()


def test_settings_come_from_a_file_and_flags_override_them(gpt1, flags, tmp_path):
    lines = [f"{name}: {value}" for name, value in flags.items()]
    lines += ["learning_rate: 1e-3", "max_steps: 5", "eval_strategy: no", "freeze_backbone: true", "seeds:"]
    lines += ["column_names: [text, label]", "skip_rows: 1", "lr_scheduler_type: cosine_with_min_lr"]
    (tmp_path / "run.yaml").write_text("\n".join([*lines, "lr_scheduler_kwargs: {min_lr_rate: 0.5}"]))
    gpt1("finetune", max_steps=2, settings=tmp_path / "run.yaml", freeze_backbone="false")
    settings = read_json(tmp_path / "out" / "run.json")["settings"]
    expected = {"learning_rate": 1e-3, "max_steps": 2, "eval_strategy": "no", "freeze_backbone": False}
    assert settings | expected | {"lr_scheduler_kwargs": {"min_lr_rate": 0.5}} == settings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("learning_rat: 1", "Did you mean --learning_rate"),
        ("- a", "flag: value"),
        ("a: [", "bad.yaml"),
        ("seed: x", "--seed"),
    ],
)
def test_a_faulty_settings_file_is_explained(gpt1, content, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(content)
    assert message in gpt1("finetune", settings=tmp_path / "bad.yaml", fails=True)


def test_a_typed_sentence_gets_its_answer(gpt1, classifier):
    expected = predict(classifier, ["the cat sat", "a dog"])
    lines = gpt1("predict", "the cat sat", "a dog", model=classifier).splitlines()
    assert [line.split()[0] for line in lines] == expected["prediction"].tolist()
    assert f"cat {expected['probability_cat'][0]:.2f}" in lines[0]
    assert "as --input_file" in gpt1("predict", classifier.with_name("train.csv"), model=classifier, fails=True)


def test_a_run_is_calm_and_ends_with_a_summary(gpt1, flags, library_warnings):
    summary, progress = gpt1("finetune", **flags), gpt1.printed.err
    assert "60 rows, text from 'Remark'" in progress
    assert len(re.findall(r"Update \d+ \(epoch \d\): validation loss [\d.]+, accuracy", progress)) == 3
    assert set(re.findall(r"(\w+):\s+\d+%\|", progress)) == {"Training"}
    assert "{" not in summary + progress
    assert not [record for record in library_warnings.records if record.name.startswith("transformers")]
    kept = read_json(flags["output_dir"] / "all_results.json")["kept_epoch"]
    assert re.search(
        rf"eval_accuracy +0\.\d+(.*\n)*Kept epoch {kept:g} .*\n.*{flags['output_dir']}\nNext: gpt1 predict", summary
    )


def test_a_weight_that_is_really_missing_is_refused(gpt1, flags, base, tmp_path):
    damaged = shutil.copytree(base, tmp_path / "damaged")
    save_file({k: v for k, v in weights(base).items() if "1.mlp_norm.bias" not in k}, damaged / "model.safetensors")
    message = gpt1("finetune", **flags | {"model": damaged}, max_steps=1, fails=True)
    assert re.search("lacks 1 weight.*model.layers.1.mlp_norm.bias", message)


def test_the_learning_curve_sets_the_task_loss_beside_validations(gpt1, flags):
    table = {"validation_file": flags["train_file"], "total_batch_size": 60, "logging_steps": 1}
    gpt1("finetune", **flags, **table, recipe="paper", learning_rate=0, label_smoothing_factor=0.2)
    history = read_json(flags["output_dir"] / "trainer_state.json")["log_history"]
    training, validation = plots.plot_learning_curve(history, "task_loss").axes[0].lines
    assert training.get_ydata() == pytest.approx(validation.get_ydata(), abs=1e-5)
    assert history[0]["loss"] > history[0]["task_loss"] + 1
