"""The commands choose a GPU by themselves, and get the results of the CPU. Here the CPU plays that GPU."""

import shutil

import pytest
import torch
from transformers import TrainingArguments, pipeline

import modeling_gpt1 as gpt1

from .machines import STAND_INS, only_the_cpu, stand_in_gpu
from .tiny import assert_same_weights, read_json, sentences, tickets

pytestmark = pytest.mark.cpu
on_each_gpu = pytest.mark.parametrize("kind", STAND_INS)
TEXTS = sentences(4)


def numbers(table):
    return table.select_dtypes("number").to_numpy()


@on_each_gpu
def test_a_table_trains_resumes_predicts_and_is_evaluated(kind, base, tmp_path):
    rows = tickets(30)
    run = {"model": base, "max_steps": 4, "save_steps": 1, "save_total_limit": 4}
    with stand_in_gpu(kind) as gpu:
        gpt1.finetune(rows, tmp_path / "whole", **run)
        shutil.copytree(tmp_path / "whole/checkpoint-1", tmp_path / "resumed/checkpoint-1")
        shutil.copy(tmp_path / "whole/run.json", tmp_path / "resumed")
        gpt1.finetune(rows, tmp_path / "resumed", **run)
        assert "backward" in gpu.operations
        assert kind != "cuda" or gpu.graphs

    with stand_in_gpu(kind) as gpu:
        predictions = gpt1.predict(tmp_path / "whole", TEXTS)
        loss = gpt1.evaluate(tmp_path / "whole", rows)["eval_loss"]
        assert "embedding" in gpu.operations

    assert read_json(tmp_path / "whole/run.json")["settings"]["bf16"] == (kind == "cuda")
    assert_same_weights(tmp_path / "resumed", tmp_path / "whole")
    assert numbers(predictions) == pytest.approx(numbers(gpt1.predict(tmp_path / "whole", TEXTS)), abs=1e-4)
    assert loss == pytest.approx(gpt1.evaluate(tmp_path / "whole", rows)["eval_loss"], abs=1e-4)


@pytest.mark.parametrize(("kind", "task"), [("cuda", "race"), ("mps", "stsb")])
def test_a_task_ends_with_the_loss_that_it_has_on_the_cpu(kind, task, base, data_dir, tmp_path):
    run = {"task": task, "data_dir": data_dir, "model": base, "max_steps": 2}
    with stand_in_gpu(kind):
        on_gpu = gpt1.finetune(output_dir=tmp_path / "gpu", **run)
    on_cpu = gpt1.finetune(output_dir=tmp_path / "cpu", **run)
    assert on_gpu["eval_loss"] == pytest.approx(on_cpu["eval_loss"], rel=0.02)


@on_each_gpu
def test_the_language_model_trains_writes_and_scores(kind, base, tmp_path):
    def results():
        text = gpt1.generate("the cat", model=tmp_path, temperature=0, max_new_tokens=5)
        surprisals = gpt1.surprisal(TEXTS, model=tmp_path)["surprisal"].tolist()
        perplexity = gpt1.perplexity(TEXTS, model=tmp_path)["perplexity"]
        return text, [*surprisals, perplexity]

    with stand_in_gpu(kind):
        gpt1.pretrain(sentences(100), tmp_path, model=base, recipe="fast", max_steps=2, torch_compile=False)
    with stand_in_gpu(kind) as gpu:
        text, scores = results()
        assert {"argmax", "log_softmax"} <= gpu.operations
    expected_text, expected_scores = results()
    assert text == expected_text
    assert scores == pytest.approx(expected_scores, rel=1e-4)


@on_each_gpu
@pytest.mark.parametrize("model_is_on_gpu", [True, False])
def test_a_seed_leaves_every_generator_as_it_was(kind, model_is_on_gpu, base, language_model):
    with stand_in_gpu(kind) as gpu:
        before = [torch.get_rng_state(), gpu.generator.get_state()]
        gpt1.generate(model=base if model_is_on_gpu else language_model, seed=1, max_new_tokens=2)
        torch.testing.assert_close([torch.get_rng_state(), gpu.generator.get_state()], before)


@on_each_gpu
def test_a_seed_reaches_the_generator_of_the_models_gpu(kind, base):
    seeds = []
    with stand_in_gpu(kind) as gpu:
        gpt1.generate(
            model=base, seed=7, max_new_tokens=2, on_text=lambda _: seeds.append(gpu.generator.initial_seed())
        )
    assert 7 in seeds


@on_each_gpu
def test_a_test_that_asks_for_the_cpu_gets_it_from_every_library(kind, classifier, tmp_path):
    def devices():
        trainer_device = TrainingArguments(tmp_path).device
        pipeline_device = pipeline("text-classification", str(classifier)).device
        return {trainer_device.type, pipeline_device.type}

    with stand_in_gpu(kind) as gpu:
        assert devices() == {kind}
        with only_the_cpu():
            assert devices() == {"cpu"}
            gpu.operations.clear()
            gpt1.predict(classifier, TEXTS)
            assert not gpu.operations
        assert devices() == {kind}
