"""The commands choose the GPU by themselves, and get the results of the CPU."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import modeling_gpt1 as gpt1

from .tiny import needs, read_json, sentences, tickets

pytestmark = [pytest.mark.gpu, needs()]
PRECISIONS = {"default": {}, "fp16": {"fp16": True}, "fp32": {"bf16": False, "tf32": False}}


def settings(folder):
    return read_json(folder / "run.json")["settings"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("task", ["cola", "rte", "stsb", "race"])
def test_fine_tuning_ends_where_the_cpu_does(task, precision, base, data_dir, tmp_path):
    run = {"task": task, "data_dir": data_dir, "model": base, "learning_rate": 1e-3, "total_batch_size": 4}
    ours = gpt1.finetune(output_dir=tmp_path, **run, **PRECISIONS[precision])
    assert settings(tmp_path)["device"] == torch.cuda.get_device_name()
    kind = getattr(gpt1, read_json(tmp_path / "config.json")["architectures"][0])
    on_cpu = kind.from_pretrained(tmp_path), gpt1.GPT1Tokenizer.from_pretrained(tmp_path)
    on_gpu = gpt1.evaluate(tmp_path, task=task, data_dir=data_dir)["eval_loss"]
    exact = gpt1.evaluate(on_cpu, task=task, data_dir=data_dir)["eval_loss"]
    assert on_gpu == pytest.approx(exact, rel=0.01)
    assert ours["eval_loss"] == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("options", [{}, {"class_weights": "balanced"}, {"gradient_checkpointing": True}])
def test_a_classifier_learns_and_resumes(options, base, tmp_path):
    endings = ["", " cat" * 20]
    rows = [{"text": text + endings[i % 2], "label": i % 2} for i, text in enumerate(sentences(300))]
    run = {"model": base, "learning_rate": 3e-3, "total_batch_size": 8, "save_total_limit": 2} | options
    results = gpt1.finetune(rows, tmp_path, **run)
    assert results["eval_accuracy"] > results["eval_majority_accuracy"]
    (tmp_path / "all_results.json").unlink()
    last = tmp_path / f"checkpoint-{results['train_steps']}"
    whole = load_file(last / "model.safetensors")
    shutil.rmtree(last)
    gpt1.finetune(rows, tmp_path, **run)
    torch.testing.assert_close(load_file(last / "model.safetensors"), whole, atol=0.02, rtol=0)


@pytest.mark.parametrize("config", ["dropout", "lstm"])
def test_pretraining_reports_the_perplexity_that_falls(config, base, book, configs, tmp_path):
    run = {"config": configs[config], "tokenizer": base, "total_batch_size": 8, "torch_compile": False}
    results = gpt1.pretrain(book, tmp_path, recipe="fast", max_steps=40, **run)
    assert results["eval_perplexity"] < read_json(base / "config.json")["vocab_size"] / 2


def assert_same_numbers(table, exact):
    expected = exact.select_dtypes("number").to_numpy()
    assert table.select_dtypes("number").to_numpy() == pytest.approx(expected, abs=0.02)


def test_inference_gives_the_cpus_results(base, classifier, language_model, tokenizer):
    on_cpu = (language_model, tokenizer)
    greedy = {"temperature": 0, "max_new_tokens": 20}
    assert gpt1.generate("the cat", model=base, **greedy) == gpt1.generate("the cat", model=on_cpu, **greedy)
    assert gpt1.generate(model=base, seed=1) == gpt1.generate(model=base, seed=1)
    head = (
        gpt1.GPT1ForSequenceClassification.from_pretrained(classifier),
        gpt1.GPT1Tokenizer.from_pretrained(classifier),
    )
    texts = [row["text"] for row in tickets()]
    assert_same_numbers(gpt1.surprisal(texts, model=base), gpt1.surprisal(texts, model=on_cpu))
    assert_same_numbers(gpt1.predict(classifier, texts), gpt1.predict(head, texts))
