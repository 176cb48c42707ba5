"""The models on the stock Trainer, and on ours."""

import math

import pytest
import torch
from datasets import Dataset
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForMultipleChoice,
    DataCollatorWithPadding,
    OpenAIGPTLMHeadModel,
    Trainer,
    TrainingArguments,
    get_cosine_schedule_with_warmup,
)

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.data import collate_blocks, encode_multiple_choice, load_corpus
from modeling_gpt1.model.architecture_gpt1 import GPT1MLP
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer, PretrainingArguments, load_metric, make_optimizer
from modeling_gpt1.training.trainer import is_missing_choice

from ..tiny import read_json, sentences, weights, write_csv

HEADS = ["language", "classification", "similarity", "multiple_choice"]


def task(head, base, tokenizer):
    """A model, eight unequal examples and their collator."""
    torch.manual_seed(0)
    first = sentences(8)
    second = sentences(8, seed=1)
    labels = {"label": [0, 1] * 4}
    if head == "language":
        return (
            GPT1ForCausalLM.from_pretrained(base),
            dict(tokenizer(first)),
            DataCollatorForLanguageModeling(tokenizer, mlm=False),
        )
    if head == "multiple_choice":
        rows = encode_multiple_choice(tokenizer, first, [[text, "a"] for text in second])
        return GPT1ForMultipleChoice.from_pretrained(base), rows | labels, DataCollatorForMultipleChoice(tokenizer)
    model = GPT1ForSequenceClassification.from_pretrained(base, symmetric=head == "similarity")
    return model, dict(tokenizer(first, second)) | labels, None


def one_update(trainer_class, head, base, tokenizer, folder, steps, loss=None, **settings):
    model, rows, collator = task(head, base, tokenizer)
    settings |= {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
    args = TrainingArguments(
        folder, per_device_train_batch_size=8 // steps, gradient_accumulation_steps=steps, **settings
    )
    trainer_class(model, args, collator, Dataset.from_dict(rows), None, tokenizer, compute_loss_func=loss).train()
    return model.cpu().state_dict()


@pytest.mark.parametrize("head", HEADS)
def test_gradient_accumulation_gives_the_update_of_one_batch(head, base, framing, tmp_path):
    results = [one_update(Trainer, head, base, framing, tmp_path, steps) for steps in (1, 4)]
    assert_close(*results)
    assert not torch.allclose(results[0]["lm_head.weight"].cpu(), weights(base)["model.embed_tokens.weight"])


@pytest.mark.parametrize("head", HEADS[1:])
def test_evaluation_gives_a_loss_and_the_tasks_logits(head, base, framing, tmp_path):
    model, rows, collator = task(head, base, framing)
    data = Dataset.from_dict(rows)
    args = FinetuningArguments(tmp_path, learning_rate=1e-2)
    trainer = Trainer(model, args, collator, data, data, framing, compute_metrics=load_metric("accuracy"))
    trainer.train()
    output = trainer.predict(data, metric_key_prefix="eval")
    assert output.predictions.shape == (8, 2)
    losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert output.metrics["eval_loss"] == pytest.approx(min(losses))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("steps", [1, 4])
def test_label_smoothing_changes_the_tasks_loss_and_keeps_the_auxiliary_loss(head, steps, base, framing, tmp_path):
    model, rows, collator = task(head, base, framing)
    batch = (collator or DataCollatorWithPadding(framing))(Dataset.from_dict(rows).to_list())
    output = model.train()(**batch)
    logits = output.logits
    labels = batch["labels"]
    if head == "language":
        logits = logits[:, :-1].mT
        labels = labels[:, 1:]
    auxiliary_loss = output.loss - F.cross_entropy(logits, labels)
    (auxiliary_loss + F.cross_entropy(logits, labels, label_smoothing=0.3)).backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    ours = one_update(GPT1Trainer, head, base, framing, tmp_path, steps, label_smoothing_factor=0.3)
    assert_close(ours, model.state_dict())


@pytest.mark.parametrize("head", HEADS[1:])
def test_a_users_loss_keeps_the_auxiliary_loss_on_our_trainer_and_warns_on_stock(head, base, framing, tmp_path, warned):
    def loss(outputs, labels, num_items_in_batch):
        return F.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch

    expected = one_update(Trainer, head, base, framing, tmp_path, 1)
    assert_close(one_update(GPT1Trainer, head, base, framing, tmp_path, 4, loss), expected)
    assert not any("auxiliary" in message for message in warned)
    one_update(Trainer, head, base, framing, tmp_path, 4, loss)
    assert any("without the auxiliary loss" in message for message in warned)


def test_label_smoothing_gives_a_missing_choice_no_share(base, framing, tmp_path):
    model = GPT1ForMultipleChoice.from_pretrained(base, lm_loss_weight=0).train()
    trainer = GPT1Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.2, use_cpu=True))
    rows = encode_multiple_choice(framing, ["a"], [["cat", "dog", None]])
    batch = DataCollatorForMultipleChoice(framing)(Dataset.from_dict(rows | {"label": [1]}).to_list())
    expected = F.cross_entropy(model(**batch).logits[:, :2], batch["labels"], label_smoothing=0.2)
    assert_close(trainer.compute_loss(model, dict(batch)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_missing_choice_is_recognized_in_every_precision(dtype):
    logits = torch.tensor([-1000.0, torch.finfo(dtype).min], dtype=dtype).float()
    assert is_missing_choice(logits).tolist() == [False, True]


def test_label_smoothing_is_refused_for_regression(gpt1, base, data_dir, tmp_path):
    flags = {"task": "stsb", "model": base, "data_dir": data_dir, "output_dir": tmp_path, "label_smoothing_factor": 0.1}
    assert "label_smoothing_factor needs" in gpt1("finetune", **flags, fails=True)
    model = GPT1ForSequenceClassification.from_pretrained(base, num_labels=1)
    with pytest.raises(ValueError, match="label_smoothing_factor needs"):
        GPT1Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.1))


def test_a_subclass_of_the_language_model_is_smoothed_on_the_next_token_too(base, tmp_path):
    class Mine(GPT1ForCausalLM):
        pass

    model = Mine.from_pretrained(base)
    ids = torch.arange(9)[None]
    trainer = Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=1e-9, use_cpu=True))
    assert_close(trainer.compute_loss(model, {"input_ids": ids, "labels": ids}), model(ids, labels=ids).loss)


@pytest.mark.cpu
def test_pre_training_with_label_smoothing_reports_the_true_perplexity(gpt1, base, book, tokenizer, tmp_path):
    settings = {"max_steps": 20, "warmup_steps": 2, "learning_rate": 1e-2, "total_batch_size": 4}
    gpt1("pretrain", model=base, corpus=book, output_dir=tmp_path, label_smoothing_factor=0.1, **settings)
    batch = collate_blocks(load_corpus(book, tokenizer, 64).held_out_blocks())
    before = math.exp(GPT1ForCausalLM.from_pretrained(base)(**batch).loss.item())
    after = math.exp(GPT1ForCausalLM.from_pretrained(tmp_path)(**batch).loss.item())
    assert read_json(tmp_path / "all_results.json")["eval_perplexity"] == pytest.approx(after, rel=1e-4)
    assert after < before / 2


@pytest.mark.parametrize(("packing", "rows"), [(None, 1), (False, 8)])
def test_our_evaluation_and_prediction_pack_unless_told_not_to(
    packing, rows, gpt1, base, framing, tmp_path, monkeypatch
):
    seen = set()
    forward = GPT1MLP.forward

    def count_rows(mlp, hidden_states):
        seen.add(len(hidden_states))
        return forward(mlp, hidden_states)

    monkeypatch.setattr(GPT1MLP, "forward", count_rows)
    for part in (GPT1ForSequenceClassification.from_pretrained(base, packing=packing), framing):
        part.save_pretrained(tmp_path / "model")
    table = write_csv(tmp_path / "rows.csv", [["text", "label"], *([text, "LABEL_0"] for text in sentences(8))])
    for command in ("evaluate", "predict"):
        gpt1(command, model=tmp_path / "model", input_file=table)
    assert seen == {rows}


def test_a_model_that_pads_with_eos_fine_tunes(gpt1, language_model, tokenizer, data_dir, tmp_path):
    tokenizer.pad_token = tokenizer.eos_token
    for part in (language_model, tokenizer):
        part.save_pretrained(tmp_path / "eos")
    for name, model in {"one": tmp_path / "eos", "other": language_model.name_or_path}.items():
        gpt1("finetune", task="race", model=model, data_dir=data_dir, output_dir=tmp_path / name, max_steps=2)
    assert_close(weights(tmp_path / "one"), weights(tmp_path / "other"))


def weight_decays(optimizer):
    return {parameter: group["weight_decay"] for group in optimizer.param_groups for parameter in group["params"]}


def test_make_optimizer_decays_what_trainer_does(language_model, tmp_path):
    args = PretrainingArguments(tmp_path, eval_strategy="no")
    ours, _ = make_optimizer(language_model, args, updates=10)
    theirs = Trainer(language_model, args).create_optimizer()
    assert weight_decays(ours) == weight_decays(theirs)


def test_twenty_steps_follow_stock_in_a_plain_loop(gpt1, base, book, tokenizer, tmp_path):
    gpt1("export", model=base, output_dir=tmp_path / "stock")
    stock = OpenAIGPTLMHeadModel.from_pretrained(tmp_path / "stock").train()
    ours = GPT1ForCausalLM.from_pretrained(base)
    ours.resize_token_embeddings(stock.config.vocab_size)
    settings = {"max_steps": 20, "warmup_steps": 5, "learning_rate": 3e-3, "total_batch_size": 4, "logging_steps": 1}
    args = PretrainingArguments(tmp_path, eval_strategy="no", gradient_accumulation_steps=2, use_cpu=True, **settings)
    blocks = args.adapt_to(load_corpus(book, tokenizer, 32))
    trainer = Trainer(ours, args, collate_blocks, blocks)
    trainer.train()

    groups = [
        {"params": [p for p in stock.parameters() if p.ndim == 1], "weight_decay": 0.0},
        {"params": [p for p in stock.parameters() if p.ndim == 2], "weight_decay": 0.01},
    ]
    optimizer = torch.optim.AdamW(groups, 3e-3)
    schedule = get_cosine_schedule_with_warmup(optimizer, 5, 20)
    losses = []
    for step in range(20):
        ids = torch.stack([blocks[4 * step + row]["input_ids"] for row in range(4)])
        loss = stock(ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert [entry["loss"] for entry in trainer.state.log_history[:20]] == pytest.approx(losses, abs=1e-4)
    assert losses[-1] < losses[0] - 0.3
