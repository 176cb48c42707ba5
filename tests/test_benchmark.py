"""The benchmark compares like with like. No test looks at a speed."""

import re

import pytest

import modeling_gpt1
from benchmarks import speed, tables
from benchmarks.calls import CALLS
from modeling_gpt1 import GPT1ForCausalLM, export

from .tiny import make, read_json, sentences, tickets, write_csv


def as_argv(**flags):
    return [f"--{name}={value}" for name, value in flags.items()]


@pytest.fixture
def flags(tokenizer, tmp_path):
    """They name a tiny model in the released layout, and a text."""
    model = make(GPT1ForCausalLM, vocab_size=len(tokenizer), max_position_embeddings=512, num_hidden_layers=1)
    export((model, tokenizer), output_dir=tmp_path / "stock", format="openai")
    (tmp_path / "text.txt").write_text(" ".join(sentences(500)))
    return as_argv(model=tmp_path / "stock", text=tmp_path / "text.txt")


@pytest.mark.cpu
@pytest.mark.parametrize("names", [sorted(CALLS.keys() - {"app"}), pytest.param(["app"], marks=pytest.mark.web)])
def test_every_call_gets_its_rows_in_the_table(names, flags, capsys, monkeypatch, caplog):
    caplog.set_level("INFO", "modeling_gpt1")  # This restores the level that the benchmark sets.
    monkeypatch.setattr(speed, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(speed, "_LARGE", 2)
    speed.main([*flags, "--no-commands", "--only", *names])
    printed = capsys.readouterr().out
    for call in map(CALLS.get, names):
        assert len(re.findall(rf"\| {re.escape(call.title)} +\|", printed)) == (2 if call.size else 1)


def test_every_public_function_is_timed():
    functions = {name for name in modeling_gpt1.__all__ if name.islower()}
    assert functions <= CALLS.keys()


@pytest.mark.cpu
def test_a_command_is_timed_in_a_process_of_its_own(flags, capsys, caplog):
    caplog.set_level("INFO", "modeling_gpt1")
    speed.main([*flags, "--only", "convert"])
    assert re.search(r"`convert`.*\d +\|\n", capsys.readouterr().out)


def test_the_tables_benchmark_sets_each_run_beside_the_peers(base, tmp_path, capsys):
    for seed, split in enumerate(["train", "test"]):
        rows = [[row["text"], row["label"]] for row in tickets(40, seed)]
        write_csv(tmp_path / "tables" / "pets" / f"{split}.csv", [["text", "label"], *rows])
    flags = {"output_dir": tmp_path / "out", "model": base, "encoders": base, "seeds": 1}
    tables.main([str(tmp_path / "tables"), *as_argv(**flags)])
    printed = capsys.readouterr().out
    score = read_json(tmp_path / "out" / "pets-plain-1" / "all_results.json")["test_macro_f1"]
    assert re.search(rf"\| plain: macro-F1 +\| {100 * score:.1f} ", printed)
    assert all(f"| {method}: macro-F1" in printed for method in ("TF-IDF", base.name, "frozen", "no_labels"))
