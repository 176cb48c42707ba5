"""A head reads `<start> text <extract>`, whether or not the tokenizer has put those there."""

import pytest
import torch
from datasets import Dataset
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification

from ..tiny import EXTRACT, START, make, pad, sentences

pytestmark = pytest.mark.twins
BARE = [[1, 2, 3], [], [START, 4], [5, EXTRACT], [START, 6, 7, 8, EXTRACT]]
FRAMED = [[START, *words, EXTRACT] for words in ([1, 2, 3], [], [4], [5], [6, 7, 8])]


def test_the_auto_classes_and_the_stock_trainer_train_on_the_papers_input(base, tmp_path):
    trained = []
    for flag in ({}, {"task_tokens": True}):
        torch.manual_seed(0)
        tokenizer = AutoTokenizer.from_pretrained(base, **flag)
        model = AutoModelForSequenceClassification.from_pretrained(base)
        rows = Dataset.from_dict({**tokenizer(sentences(16)), "label": [0, 1] * 8})
        args = TrainingArguments(tmp_path, optim="sgd", learning_rate=0.1, save_strategy="no", use_cpu=True)
        Trainer(model, args, train_dataset=rows, processing_class=tokenizer).train()
        trained.append(model.state_dict())
    assert_close(*trained)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("packing", [True, False])
def test_each_row_gains_what_it_lacks(side, packing):
    model, labels = make(GPT1ForSequenceClassification, packing=packing).train(), torch.tensor([0, 1, 0, 1, 1])
    expected = model(**pad(FRAMED), labels=labels)
    assert_close(dict(model(**pad(BARE, side), labels=labels)), dict(expected))
    assert_close(model(pad(BARE, side)["input_ids"]).logits, expected.logits)


@pytest.mark.cpu
def test_a_compiled_head_frames_too():
    model = make(GPT1ForSequenceClassification, num_hidden_layers=1)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(**pad(BARE)).logits, model(**pad(FRAMED)).logits)


def test_a_missing_choice_stays_missing():
    model = make(GPT1ForMultipleChoice)
    bare, framed = pad([[1, 2], [1, 3], []]), pad([[START, 1, 2, EXTRACT], [START, 1, 3, EXTRACT], []])
    assert_close(model(**bare, num_choices=3).logits, model(**framed, num_choices=3).logits)


def test_a_text_that_fills_the_context_gives_up_its_last_words_and_a_longer_one_is_refused():
    model, words = make(GPT1ForSequenceClassification), [1 + place % 9 for place in range(65)]
    expected = model(**pad([[START, *words[:62], EXTRACT]] * 3)).logits
    assert_close(model(**pad([words[:64], [*words[:63], EXTRACT], [START, *words[:63]]])).logits, expected)
    with pytest.raises(ValueError, match="context holds 64"):
        model(**pad([words]))


def test_states_line_up_with_the_given_tokens_and_attentions_are_whole():
    model = make(GPT1ForSequenceClassification, attn_implementation="eager")
    wanted = {"output_hidden_states": True, "output_attentions": True}
    bare, framed = model(**pad(BARE[:1]), **wanted), model(**pad(FRAMED[:1]), **wanted)
    assert_close(bare.hidden_states[-1], framed.hidden_states[-1][:, 1:-1])
    assert_close(bare.attentions[0], framed.attentions[0])
    assert_close(bare.attentions[0].sum(dim=-1), torch.ones(1, 2, 5))


def test_rows_that_a_cache_fixes_get_a_warning(warned):
    make(GPT1ForSequenceClassification)(**pad(BARE[:1]), use_cache=True)
    assert "task_tokens=True" in warned[0]
