"""What the command shows."""

import io
import logging
import re
import shlex
import shutil
import sys

import pandas as pd
import pytest
from safetensors.torch import save_file

from modeling_gpt1 import predict
from modeling_gpt1.cli.commands import SUBCOMMANDS
from modeling_gpt1.cli.flags import flags_of
from modeling_gpt1.cli.help import SECTION_OF_OPTION_CLASS
from modeling_gpt1.cli.main import main
from modeling_gpt1.cli.parsing import parse
from modeling_gpt1.training.running import plots

from ..tiny import read_json, weights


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


def test_the_top_help_lists_the_subcommands_and_version_gives_a_number(gpt1):
    listed = re.findall(r"^  ([a-z][\w-]+) ", gpt1("--help"), re.MULTILINE)
    assert listed == list(SUBCOMMANDS)
    assert re.match(r"gpt1 \d+\.\d+", gpt1("--version"))


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_help_fits_a_screen_and_any_console(gpt1, command):
    short = gpt1(command, help=True)
    assert len(short.splitlines()) <= 80
    assert short.isascii()
    assert short.index(f"example:\n  gpt1 {command}") < short.index("flags:")

    shown = set(re.findall(r"^  --(\w+)", short, re.MULTILINE))
    assert {flag.name for flag in flags_of(SUBCOMMANDS[command].function)} <= shown
    assert shown <= {"help_all", *re.findall(r"--(\w+)", gpt1(command, help_all=True))}


def test_the_examples_in_the_help_parse():
    for subcommand in SUBCOMMANDS.values():
        for example in subcommand.examples:
            parse(subcommand, shlex.split(example))


def test_help_groups_the_shared_flags(gpt1):
    shown = gpt1("finetune", help=True) + gpt1("pretrain", help=True)
    for title in SECTION_OF_OPTION_CLASS.values():
        assert f"\n{title}:\n" in shown


@pytest.mark.parametrize(("command", "rate", "batch"), [("finetune", "6.25e-05", 32), ("pretrain", "0.00025", 64)])
def test_help_has_the_real_defaults(gpt1, command, rate, batch):
    shown = gpt1(command, help=True)
    assert re.search(rf"--learning_rate .*{rate}\n", shown)
    assert re.search(rf"--total_batch_size .*{batch}\n", shown)


def test_help_all_lists_the_training_arguments_on_any_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    with pytest.raises(SystemExit):
        main(["finetune", "--help_all"])
    assert b"--adam_epsilon" in console.buffer.getvalue()


def test_a_run_takes_its_flags_from_a_settings_file(gpt1, flags, tmp_path):
    lines = [f"{name}: {value}" for name, value in flags.items()]
    lines += ["max_steps: 1", "lr_scheduler_type: cosine_with_min_lr", "lr_scheduler_kwargs: {min_lr_rate: 0.5}"]
    (tmp_path / "run.yaml").write_text("\n".join(lines))
    gpt1("finetune", settings=tmp_path / "run.yaml")
    settings = read_json(tmp_path / "out" / "run.json")["settings"]
    assert settings["max_steps"] == 1
    assert settings["lr_scheduler_kwargs"] == {"min_lr_rate": 0.5}


@pytest.mark.parametrize(("name", "written"), [("a.csv.gz", "a_predictions.csv"), ("a.ndjson", "a_predictions.jsonl")])
def test_predictions_go_beside_their_input_by_default(gpt1, classifier, tmp_path, name, written):
    rows = pd.DataFrame({"text": ["the cat sat"]})
    if name.endswith(".ndjson"):
        rows.to_json(tmp_path / name, orient="records", lines=True)
    else:
        rows.to_csv(tmp_path / name, index=False)
    assert written in gpt1("predict", model=classifier, input_file=tmp_path / name)
    assert (tmp_path / written).exists()


def test_a_typed_sentence_gets_its_answer(gpt1, classifier):
    expected = predict(classifier, ["the cat sat", "a dog"])
    lines = gpt1("predict", "the cat sat", "a dog", model=classifier).splitlines()
    assert [line.split()[0] for line in lines] == expected["prediction"].tolist()
    assert f"cat {expected['probability_cat'][0]:.2f}" in lines[0]
    assert "as --input_file" in gpt1("predict", classifier.with_name("train.csv"), model=classifier, fails=True)


def test_a_run_is_calm_and_ends_with_a_summary(gpt1, flags, library_warnings):
    summary = gpt1("finetune", **flags, validation_file=flags["train_file"], num_train_epochs=3)
    progress = gpt1.printed.err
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
