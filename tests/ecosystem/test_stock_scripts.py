"""The two heads that the paper lacks learn when they are prepared and read as transformers' example scripts do."""

import random

import pytest
import torch
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from modeling_gpt1 import GPT1ForQuestionAnswering, predict

from ..tiny import DELIM, EXTRACT, START, make, pad, read_csv

FILLERS = ["the", "sat", "ran", "on", "mat", "tree", "sun", "rain"]
PETS = ["cat", "dog", "bird"]
TAGS = ["O", "B-PET", "I-PET"]


def train(model, tokenizer, rows, folder, collator=None):
    args = TrainingArguments(
        folder, max_steps=80, learning_rate=0.02, per_device_train_batch_size=16, save_strategy="no", use_cpu=True
    )
    Trainer(model, args, collator, rows, processing_class=tokenizer).train()
    return model.eval()


def passages(count, seed):
    """Half of them name a pet, which is the answer."""
    rng = random.Random(seed)
    for index in range(count):
        words = rng.choices(FILLERS, k=rng.randint(2, 5))
        answer = "cat" if index % 2 else ""
        if answer:
            words.insert(rng.randint(0, len(words)), answer)
        yield " ".join(words), answer


@pytest.mark.parametrize("no_answer_token", ["cls_token_id", "bos_token_id"])
def test_question_answering_learns_its_answers_and_when_there_is_none(no_answer_token, base, tmp_path):
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    rows = []
    for passage, answer in passages(128, seed=0):
        row = tokenizer("it was", passage)
        start = end = row["input_ids"].index(getattr(tokenizer, no_answer_token))
        if answer:
            start = row.char_to_token(passage.index(answer), sequence_index=1)
            end = row.char_to_token(passage.index(answer) + len(answer) - 1, sequence_index=1)
        rows.append({**row, "start_positions": start, "end_positions": end})
    model = train(AutoModelForQuestionAnswering.from_pretrained(base), tokenizer, rows, tmp_path)

    correct = 0
    for passage, answer in passages(20, seed=1):
        row = tokenizer("it was", passage, return_tensors="pt")
        output = model(**row)
        scores = (output.start_logits[0, :, None] + output.end_logits[0]).tolist()  # (start, end)
        tokens = [index for index, part in enumerate(row.sequence_ids()) if part == 1]
        score, start, end = max((scores[i][j], i, j) for i in tokens for j in tokens if i <= j)
        found = passage[row.token_to_chars(start).start : row.token_to_chars(end).end]
        correct += answer == ("" if scores[0][0] > score else found)
    assert correct >= 18


@pytest.mark.parametrize("side", ["right", "left"])
def test_no_answer_has_one_score_and_one_loss_wherever_a_script_looks(side):
    model = make(GPT1ForQuestionAnswering)
    batch = pad([[START, 3, DELIM, 4, EXTRACT], [START, 3, DELIM, 5, 6, 7, EXTRACT]], side)
    extract = (batch["input_ids"] == EXTRACT).int().argmax(dim=1)
    logits = model(**batch).start_logits
    assert torch.equal(logits[:, 0], logits[[0, 1], extract])
    assert logits[0, 0] != logits[1, 0]

    zero = torch.zeros_like(extract)
    loss_at_zero = model(**batch, start_positions=zero, end_positions=zero).loss
    assert loss_at_zero == model(**batch, start_positions=extract, end_positions=extract).loss


def test_a_row_without_task_tokens_keeps_the_score_of_its_first_word():
    logits = make(GPT1ForQuestionAnswering)(torch.tensor([[3, 4, 5], [3, 6, 7]])).start_logits
    assert logits[0, 0].item() == pytest.approx(logits[1, 0].item())


@pytest.fixture(scope="module")
def tagger(base, tmp_path_factory):
    """It has learned that a pet, or `old` with a pet, is a span. Only each word's first token has a label."""
    set_seed(0)
    rng = random.Random(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    rows = []
    for _ in range(128):
        tagged = []
        for _ in range(rng.randint(2, 8)):
            pet = rng.choice(PETS)
            filler = rng.choice([*FILLERS, "."])
            tagged += rng.choice([[(filler, 0)], [(filler, 0)], [(pet, 1)], [("old", 1), (pet, 2)]])
        row = tokenizer([word for word, _ in tagged], is_split_into_words=True)
        words = row.word_ids()
        labels = [-100 if word in words[:index] else tagged[word][1] for index, word in enumerate(words)]
        rows.append({**row, "labels": labels})

    folder = tmp_path_factory.mktemp("tagger")
    model = AutoModelForTokenClassification.from_pretrained(base, id2label=dict(enumerate(TAGS)))
    train(model, tokenizer, rows, folder, DataCollatorForTokenClassification(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_token_classification_learns_and_predict_gives_its_spans(tagger):
    with_pets, without, empty = predict(tagger, ["The Old  dog sat on the Cat.", "the sun", ""])["prediction"]
    found = [(span["text"], span["label"], span["start"], span["end"]) for span in with_pets]
    assert found == [("Old  dog", "PET", 4, 12), ("Cat", "PET", 24, 27)]
    assert without == []
    assert empty is None


def test_a_text_longer_than_the_context_is_tagged_to_its_end(tagger):
    text = "the sun " * 32 + "the cat"
    (spans,) = predict(tagger, [text], per_device_eval_batch_size=1)["prediction"]
    assert spans[-1]["end"] == len(text)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".jsonl"])
def test_spans_are_written_to_a_file(suffix, tagger, tmp_path):
    output = tmp_path / f"out{suffix}"
    written = predict(tagger, [{"remark": "the cat"}], output, text_column="remark")
    assert written["prediction"][0][0]["text"] == "cat"
    if suffix == ".csv":
        assert '"text": "cat"' in read_csv(output)[0]["prediction"]


def test_the_command_prints_each_span(tagger, gpt1):
    assert gpt1("predict", "the cat sat", model=tagger).startswith("cat (PET)")
