"""The benchmark compares like with like. No test looks at a speed."""

import re

import pytest
import torch
from transformers import OpenAIGPTConfig, OpenAIGPTLMHeadModel

from benchmarks import serving, speed, tables
from benchmarks.contenders import CONTENDERS, collate, load
from benchmarks.workloads import WORKLOADS, generated_examples, real_examples
from modeling_gpt1 import GPT1Config

from . import processes
from .tiny import read_json, tickets, write_csv


def as_argv(**flags):
    return [f"--{name}={value}" for name, value in flags.items()]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    torch.manual_seed(0)
    no_dropout = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop", "summary_first_dropout"), 0.0)
    config = OpenAIGPTConfig(vocab_size=500, n_embd=16, n_layer=2, n_head=2, n_positions=64, **no_dropout)
    OpenAIGPTLMHeadModel(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", ["story_cloze", "race", "cola", "rte", "stsb"])
def test_the_peer_computes_our_loss(source, name):
    workload = WORKLOADS[name]
    config = GPT1Config.from_pretrained(source)
    ours = load("ours", source, workload).train()
    stock = load("stock", source, workload).train()
    stock.language_model.get_input_embeddings().load_state_dict(ours.get_input_embeddings().state_dict())
    stock.classifier = ours.classifier
    batch = generated_examples(name, 5, config)
    expected = stock(**collate("stock", workload, config, batch))["loss"]
    torch.testing.assert_close(ours(**collate("ours", workload, config, batch)).loss, expected)


@pytest.mark.parametrize("name", ["story_cloze", "stsb", "pretraining"])
def test_real_examples_fit_the_model(base, tokenizer, data_dir, name):
    examples = real_examples(name, 3, GPT1Config.from_pretrained(base), tokenizer, data_dir)
    assert [len(rows) for rows in examples] == [WORKLOADS[name].choices] * 3
    assert max(len(row) for rows in examples for row in rows) <= tokenizer.model_max_length


@pytest.mark.cpu
def test_a_run_prints_and_writes_its_figures(source, tmp_path, capsys, monkeypatch):
    # A process has one fork server, which must keep the imports that the other tests need.
    monkeypatch.setattr(processes.context, "set_forkserver_preload", lambda _: None)
    speed.main(["--model", source, "--workloads", "stsb", "generation", "--output_dir", str(tmp_path)])
    report = read_json(tmp_path / "speed.json")
    assert "Batches: generated" in capsys.readouterr().out
    assert report["workloads"]["generation"]["same_tokens_as_stock"]
    assert [len(report["workloads"]["stsb"][contender]["seconds"]) for contender in CONTENDERS] == [3, 3, 3]
    assert (tmp_path / "speed.png").exists()


def test_the_engines_do_the_work_that_torch_does(base, book, classifier, tmp_path):
    flags = {"model": base, "novel": book, "classifier": classifier, "rows": classifier.with_name("train.csv")}
    serving.main(as_argv(**flags, rounds=1, output_dir=tmp_path))
    generation, prediction = read_json(tmp_path / "serving.json").values()
    assert generation["ctranslate2 fp32"]["same text"]
    assert generation["onnx fp32"]["same text"]
    perplexities = [figures["perplexity"] for figures in generation.values()]
    assert perplexities == pytest.approx([generation["torch fp32"]["perplexity"]] * 5, rel=0.02)
    assert prediction["onnx fp32"]["% unchanged"] == 100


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
