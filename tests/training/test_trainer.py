"""The models on the stock Trainer."""

import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForMultipleChoice,
    OpenAIGPTLMHeadModel,
    Trainer,
    TrainingArguments,
    get_cosine_schedule_with_warmup,
)

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.data import collate_blocks, encode_multiple_choice, load_corpus
from modeling_gpt1.training import FinetuningArguments, PretrainingArguments, load_metric, make_optimizer

from ..tiny import sentences, weights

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


@pytest.mark.parametrize("head", HEADS)
def test_accumulated_passes_give_the_update_of_one(head, base, framing, tmp_path):
    results = []
    for size, steps in [(8, 1), (2, 4)]:
        model, rows, collator = task(head, base, framing)
        settings = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
        args = TrainingArguments(
            tmp_path, per_device_train_batch_size=size, gradient_accumulation_steps=steps, **settings
        )
        Trainer(model, args, collator, Dataset.from_dict(rows), processing_class=framing).train()
        results.append(model.state_dict())
    assert_close(*results)
    assert not torch.allclose(results[0]["lm_head.weight"].cpu(), weights(base)["model.embed_tokens.weight"])


@pytest.mark.parametrize("head", HEADS[1:])
def test_evaluation_gives_a_loss_and_the_tasks_logits_and_the_best_epoch_is_kept(head, base, framing, tmp_path):
    model, rows, collator = task(head, base, framing)
    data, args = Dataset.from_dict(rows), FinetuningArguments(tmp_path, learning_rate=1e-2, greater_is_better=True)
    trainer = Trainer(model, args, collator, data, data, framing, compute_metrics=load_metric("accuracy"))
    trainer.train()
    output = trainer.predict(data, metric_key_prefix="eval")
    assert output.predictions.shape == (8, 2)
    losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert output.metrics["eval_loss"] == pytest.approx(max(losses)) != losses[-1]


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
