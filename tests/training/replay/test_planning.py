"""A planned batch gives what its ids give."""

import pickle

import pytest
import torch
from torch.testing import assert_close

from modeling_gpt1.training.replay import PlanningCollator, plan_batch, planning

from ...model.stand_ins import FakeGPUs
from ...tiny import DELIM, EXTRACT, START, pad
from .heads import HEADS, build, collate, examples


def assert_plan_equals_rows(model, batch):
    def results(**inputs):
        output = model(**inputs)
        return output.loss, output.logits, torch.autograd.grad(output.loss, list(model.parameters()))

    planned = results(plan=plan_batch(model, batch), labels=batch["labels"])
    assert_close(planned, results(**batch, packing=False), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_plan_has_the_loss_logits_and_gradients_of_padded_rows(head, side):
    assert_plan_equals_rows(build(head), collate(examples(head, 20), side))


def test_a_plan_works_with_eager_attention_and_without_a_mask():
    batch = collate(examples("choices", 5))
    del batch["attention_mask"]
    assert_plan_equals_rows(build("choices", attn_implementation="eager"), batch)


def test_a_plan_adds_the_task_tokens_that_the_head_would():
    rows = [[1, 2, 3], [], [START, 4], [5, EXTRACT], [6] * 64]
    assert_plan_equals_rows(build("classes"), pad(rows) | {"labels": torch.tensor([0, 1, 2, 0, 1])})


def test_a_plan_takes_missing_repeated_and_wholly_shared_choices():
    text = [START, 1, 2, DELIM, 3, EXTRACT]
    choices = [[text, text, [*text[:4], 4, 5, EXTRACT]], [text[:3], text, []], [text, text[:3], [START]]]
    batch = collate([{"input_ids": ids, "labels": 1} for ids in choices])
    batch["input_ids"], batch["attention_mask"] = batch["input_ids"].flip(1), batch["attention_mask"].flip(1)
    assert_plan_equals_rows(build("choices", add_task_tokens=False), batch)
    assert_plan_equals_rows(build("choices", add_task_tokens=False), collate([{"input_ids": choices[2], "labels": 1}]))


def test_an_epoch_has_few_shapes_and_little_padding():
    model = build("choices")
    rows = examples("choices", 32 * 30, longest_text=25)
    plans = [plan_batch(model, collate(rows[start : start + 32])) for start in range(0, len(rows), 32)]
    assert len({plan.shape for plan in plans}) <= 6
    assert sum(plan.tokens for plan in plans) > 0.85 * sum(plan.slots for plan in plans)


@pytest.mark.parametrize("head", HEADS)
def test_a_planned_pass_never_waits_for_the_gpu(head):
    model = build(head)
    batch = collate(examples(head, 4))
    plan = plan_batch(model, batch)
    with FakeGPUs() as gpus:
        model, plan, labels = model.to("cuda:0"), plan.to("cuda:0"), batch["labels"].to("cuda:0")
        gpus.waits.clear()
        assert model(plan=plan, labels=labels).loss.is_cuda
    assert gpus.waits == []


@pytest.mark.parametrize(
    ("head", "batch"),
    [
        ("classes", pad([[START, *[1] * 64, EXTRACT]])),
        ("classes", pad([[START, 1, EXTRACT]]) | {"token_type_ids": torch.zeros(1, 3, dtype=torch.long)}),
        ("classes", {"input_ids": torch.ones(1, 2, 3, dtype=torch.long)}),
        ("choices", pad([[START, 1, EXTRACT]])),
        ("symmetric pairs", pad([[START, 1, EXTRACT]])),
    ],
)
def test_an_unusual_or_wrong_batch_is_left_to_the_ordinary_pass(head, batch):
    assert plan_batch(build(head), batch) is None


def test_ids_take_precedence_over_a_plan():
    model = build("classes")
    rows = examples("classes", 4)
    stale_plan = plan_batch(model, collate(rows[:2]))
    assert_close(model(**collate(rows[2:]), plan=stale_plan).loss, model(**collate(rows[2:])).loss)


def test_the_collator_plans_only_small_batches_and_can_go_to_another_process(monkeypatch):
    monkeypatch.setattr(planning, "MAX_REPLAYED_TOKENS", 128)
    collator = pickle.loads(pickle.dumps(PlanningCollator(collate, build("classes"))))
    assert "plan" in collator(examples("classes", 2))
    assert "plan" not in collator(examples("classes", 20))
