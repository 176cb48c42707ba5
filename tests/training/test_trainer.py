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

from ..tiny import read_json, sentences, weights, write_csv

HEADS = ["language", "classification", "similarity", "multiple_choice"]


def task(head, base, tokenizer):
    """A model, eight unequal examples and their collator."""
    torch.manual_seed(0)
    first, second, labels = sentences(8), sentences(8, 1), {"label": [0, 1] * 4}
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


def one_update(trainer_class, head, base, tokenizer, folder, passes, loss=None, **settings):
    model, rows, collator = task(head, base, tokenizer)
    settings |= {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
    args = TrainingArguments(
        folder, per_device_train_batch_size=8 // passes, gradient_accumulation_steps=passes, **settings
    )
    trainer_class(model, args, collator, Dataset.from_dict(rows), None, tokenizer, compute_loss_func=loss).train()
    return model.cpu().state_dict()


@pytest.mark.parametrize("head", HEADS)
def test_accumulated_passes_give_the_update_of_one(head, base, framing, tmp_path):
    results = [one_update(Trainer, head, base, framing, tmp_path, passes) for passes in (1, 4)]
    assert_close(*results)
    assert not torch.allclose(results[0]["lm_head.weight"].cpu(), weights(base)["model.embed_tokens.weight"])


@pytest.mark.parametrize("head", HEADS[1:])
def test_evaluation_gives_a_loss_and_the_tasks_logits(head, base, framing, tmp_path):
    model, rows, collator = task(head, base, framing)
    data, args = Dataset.from_dict(rows), FinetuningArguments(tmp_path, learning_rate=1e-2)
    trainer = Trainer(model, args, collator, data, data, framing, compute_metrics=load_metric("accuracy"))
    trainer.train()
    output = trainer.predict(data, metric_key_prefix="eval")
    assert output.predictions.shape == (8, 2)
    losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert output.metrics["eval_loss"] == pytest.approx(min(losses))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("passes", [1, 4])
def test_label_smoothing_changes_the_tasks_loss_and_keeps_the_auxiliary_loss(head, passes, base, framing, tmp_path):
    model, rows, collator = task(head, base, framing)
    batch = (collator or DataCollatorWithPadding(framing))(Dataset.from_dict(rows).to_list())
    output, labels = model.train()(**batch), batch["labels"]
    logits, labels = (output.logits[:, :-1].mT, labels[:, 1:]) if head == "language" else (output.logits, labels)
    (output.loss - F.cross_entropy(logits, labels) + F.cross_entropy(logits, labels, label_smoothing=0.3)).backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    ours = one_update(GPT1Trainer, head, base, framing, tmp_path, passes, label_smoothing_factor=0.3)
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


def test_label_smoothing_is_refused_for_regression(gpt1, base, data_dir, tmp_path):
    flags = {"task": "stsb", "model": base, "data_dir": data_dir, "output_dir": tmp_path, "label_smoothing_factor": 0.1}
    assert "label_smoothing_factor needs" in gpt1("finetune", **flags, fails=True)
    model = GPT1ForSequenceClassification.from_pretrained(base, num_labels=1)
    with pytest.raises(ValueError, match="label_smoothing_factor needs"):
        GPT1Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.1))


def test_a_subclass_of_the_language_model_is_smoothed_on_the_next_token_too(base, tmp_path):
    class Mine(GPT1ForCausalLM):
        pass

    model, ids = Mine.from_pretrained(base), torch.arange(9)[None]
    trainer = Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=1e-9, use_cpu=True))
    assert_close(trainer.compute_loss(model, {"input_ids": ids, "labels": ids}), model(ids, labels=ids).loss)


def test_pre_training_with_label_smoothing_reports_the_true_perplexity(gpt1, base, book, tokenizer, tmp_path):
    settings = {"max_steps": 20, "warmup_steps": 2, "learning_rate": 1e-2, "total_batch_size": 4}
    gpt1("pretrain", model=base, corpus=book, output_dir=tmp_path, label_smoothing_factor=0.1, **settings)
    batch = collate_blocks(load_corpus(book, tokenizer, 64).held_out_blocks())
    before, after = (
        math.exp(GPT1ForCausalLM.from_pretrained(folder)(**batch).loss.item()) for folder in (base, tmp_path)
    )
    assert read_json(tmp_path / "all_results.json")["eval_perplexity"] == pytest.approx(after, rel=1e-4)
    assert after < before / 2


@pytest.mark.parametrize(("packing", "rows"), [(None, 1), (False, 8)])
def test_our_evaluation_and_prediction_pack_unless_told_not_to(
    packing, rows, gpt1, base, framing, tmp_path, monkeypatch
):
    seen, forward = set(), GPT1MLP.forward
    monkeypatch.setattr(GPT1MLP, "forward", lambda mlp, x: seen.add(len(x)) or forward(mlp, x))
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


def test_make_optimizer_decays_what_trainer_does(language_model, tmp_path):
    args = PretrainingArguments(tmp_path, eval_strategy="no")
    optimizers = make_optimizer(language_model, args, 10)[0], Trainer(language_model, args).create_optimizer()
    ours, theirs = (
        {id(p): group["weight_decay"] for group in o.param_groups for p in group["params"]} for o in optimizers
    )
    assert ours == theirs


def test_twenty_steps_follow_stock_in_a_plain_loop(gpt1, base, book, tokenizer, tmp_path):
    gpt1("export", model=base, output_dir=tmp_path / "stock")
    stock, ours = (
        OpenAIGPTLMHeadModel.from_pretrained(tmp_path / "stock").train(),
        GPT1ForCausalLM.from_pretrained(base),
    )
    ours.resize_token_embeddings(stock.config.vocab_size)
    settings = {"max_steps": 20, "warmup_steps": 5, "learning_rate": 3e-3, "total_batch_size": 4, "logging_steps": 1}
    args = PretrainingArguments(tmp_path, eval_strategy="no", gradient_accumulation_steps=2, use_cpu=True, **settings)
    blocks = args.adapt_to(load_corpus(book, tokenizer, 32))
    trainer = Trainer(ours, args, collate_blocks, blocks)
    trainer.train()

    groups = [
        {"params": [p for p in stock.parameters() if p.ndim == n], "weight_decay": 0.01 * (n - 1)} for n in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, 3e-3)
    schedule, losses = get_cosine_schedule_with_warmup(optimizer, 5, 20), []
    for step in range(20):
        ids = torch.stack([blocks[4 * step + row]["input_ids"] for row in range(4)])
        (loss := stock(ids, labels=ids).loss).backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert [entry["loss"] for entry in trainer.state.log_history[:20]] == pytest.approx(losses, abs=1e-4)
    assert losses[-1] < losses[0] - 0.3
