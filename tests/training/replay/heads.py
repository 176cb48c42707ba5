"""Each kind of task head, and random examples for it."""

import random

import torch

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification

from ...tiny import DELIM, EXTRACT, START, make, pad

HEADS = {
    "classes": (GPT1ForSequenceClassification, {"num_labels": 3}),
    "symmetric pairs": (GPT1ForSequenceClassification, {"symmetric": True}),
    "regression": (GPT1ForSequenceClassification, {"num_labels": 1}),
    "several labels": (GPT1ForSequenceClassification, {"num_labels": 3}),
    "choices": (GPT1ForMultipleChoice, {}),
}


def build(head, **settings):
    model_class, own = HEADS[head]
    return make(model_class, **own | settings).train()


def examples(head, count, longest_text=12):
    rng = random.Random(0)

    def text():
        return rng.choices(range(START), k=rng.randint(1, longest_text))

    def example():
        context = [START, *text(), DELIM]
        if head == "choices":
            last_choice = rng.choice([[], [*context, *text(), EXTRACT]])  # It may be missing.
            choices = [[*context, *text(), EXTRACT] for _ in range(2)]
            return {"input_ids": [*choices, last_choice], "labels": rng.randrange(2)}
        labels = {"regression": rng.random(), "several labels": rng.choices([0.0, 1.0], k=3)}
        return {"input_ids": [*context, *text(), EXTRACT], "labels": labels.get(head, rng.randrange(2))}

    return [example() for _ in range(count)]


def collate(examples, side="right"):
    rows = [example["input_ids"] for example in examples]
    if isinstance(rows[0][0], list):
        batch = pad([choice for choices in rows for choice in choices], side)
        batch = {name: x.unflatten(0, (len(rows), -1)) for name, x in batch.items()}
    else:
        batch = pad(rows, side)
    return batch | {"labels": torch.tensor([example["labels"] for example in examples])}
