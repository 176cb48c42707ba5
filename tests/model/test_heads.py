"""Each head against a plain twin that runs row by row and holds all the logits."""

import random

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.model import heads

from ..tiny import DELIM, EXTRACT, START, make, pad


def read_plainly(model, examples):
    """Each row's extract state, and the auxiliary loss."""
    states, losses = [], []
    for rows in examples:
        hidden = [model.model(torch.tensor([row])).last_hidden_state[0] for row in rows]
        states.append(torch.stack([h[-1] for h in hidden]))
        each = [
            F.cross_entropy(h[:-1] @ model.lm_head.weight.T, torch.tensor(row[1:]))
            for h, row in zip(hidden, rows, strict=True)
        ]
        losses.append(torch.stack(each).mean())
    return states, model.config.lm_loss_weight * torch.stack(losses).mean()


def assert_same_training(model, loss, plain_loss):
    assert_close(loss, plain_loss)
    ours, theirs = (torch.autograd.grad(x, list(model.parameters())) for x in (loss, plain_loss))
    assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


def words(rng, most=12):
    return rng.choices(range(4), k=rng.randint(0, most))  # so few that rows often begin alike by chance


def choices_batch(examples, side="right"):
    most = max(map(len, examples))
    batch = pad([row for rows in examples for row in rows + [[]] * (most - len(rows))], side)
    return {name: values.unflatten(0, (len(examples), most)) for name, values in batch.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "settings", [{"num_labels": 3}, {"num_labels": 1, "symmetric": True}, {"symmetric": True}, {"lstm_size": 8}]
)
def test_sequence_classification_equals_its_twin(seed, side, settings):
    rng, model = random.Random(seed), make(GPT1ForSequenceClassification, **settings).train()
    pairs = [(words(rng, 30), words(rng)) for _ in range(6)]
    examples = [
        [[START, *a, DELIM, *b, EXTRACT], [START, *b, DELIM, *a, EXTRACT]][: 1 + model.config.symmetric]
        for a, b in pairs
    ]
    regression = model.config.num_labels == 1
    labels = torch.rand(6) if regression else torch.arange(6) % model.config.num_labels
    output = model(**pad([rows[0] for rows in examples], side), labels=labels)

    states, auxiliary = read_plainly(model, examples)
    logits = model.classifier(torch.stack([rows.sum(0) for rows in states]))
    assert_close(output.logits, logits)
    task_loss = F.mse_loss(logits[:, 0], labels) if regression else F.cross_entropy(logits, labels)
    assert_same_training(model, output.loss, task_loss + auxiliary)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("settings", [{}, {"attn_implementation": "eager"}, {"lstm_size": 8}])
def test_multiple_choice_equals_its_twin(seed, side, settings):
    rng, model = random.Random(seed), make(GPT1ForMultipleChoice, **settings).train()
    contexts = [words(rng, 45) for _ in range(5)]
    examples = [[[START, *c, DELIM, *words(rng, 4), EXTRACT] for _ in range(rng.randint(2, 4))] for c in contexts]
    examples[0][1] = examples[0][0]
    examples[1][1] = [START, *words(rng), EXTRACT]
    labels = torch.tensor([0, 1, 1, 0, 1])
    output = model(**choices_batch(examples, side), labels=labels)

    states, auxiliary = read_plainly(model, examples)
    scores = [model.choice_classifier(rows)[:, 0] for rows in states]
    for ours, theirs in zip(output.logits, scores, strict=True):
        assert_close(ours[: len(theirs)], theirs)
        assert not ours.softmax(0)[len(theirs) :].any()  # a missing choice
    task_loss = torch.stack([F.cross_entropy(*pair) for pair in zip(scores, labels, strict=True)]).mean()
    assert_same_training(model, output.loss, task_loss + auxiliary)


def test_a_shared_context_and_padding_are_not_computed():
    model, seen = make(GPT1ForMultipleChoice), []
    model.model.layers[0].mlp.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[:2].numel()))
    model(**choices_batch([[[START, 1, 2, 3, DELIM, answer, EXTRACT] for answer in (5, 6, 7)], [[START, 9, EXTRACT]]]))
    assert seen == [5 + 3 * 2 + 3]


def test_hidden_states_and_attentions_come_back_in_the_inputs_layout():
    model = make(GPT1ForMultipleChoice, attn_implementation="eager")
    batch = choices_batch([[[START, 1, 2, DELIM, 5, EXTRACT], [START, 1, 2, DELIM, 6, 7, EXTRACT]]], "left")
    wanted = {"output_hidden_states": True, "output_attentions": True}
    ours, plain = model(**batch, **wanted), model.model(**{k: v[0] for k, v in batch.items()}, **wanted)
    real = batch["attention_mask"][0]
    assert_close(ours.hidden_states, tuple(x * real[..., None] for x in plain.hidden_states))
    assert_close(ours.attentions, tuple(x * real[:, None, :, None] for x in plain.attentions))


@pytest.mark.parametrize(("training", "weight"), [(False, 0.5), (True, 0.0)])
def test_evaluation_and_a_weight_of_zero_skip_the_auxiliary_loss(training, weight):
    model = make(GPT1ForSequenceClassification, lm_loss_weight=weight).train(training)
    model.lm_head.register_forward_pre_hook(lambda *_: pytest.fail("the output layer ran"))
    output = model(torch.tensor([[START, 1, 2, EXTRACT]]), labels=torch.tensor([1]))
    assert_close(output.loss, F.cross_entropy(output.logits, torch.tensor([1])))


def test_a_questions_choices_share_one_classifier_dropout_mask():
    model = make(GPT1ForMultipleChoice, classifier_dropout=0.5).train()
    logits = model(torch.tensor([[[START, 1, EXTRACT]] * 3] * 2)).logits
    assert_close(logits, logits[:, :1].expand(2, 3))
    assert logits[0, 0] != logits[1, 0]


def test_unframed_input_gets_a_warning_that_names_the_flag(monkeypatch):
    warnings = []
    monkeypatch.setattr(heads.logger, "warning_once", warnings.append)
    model = make(GPT1ForSequenceClassification)
    model(torch.tensor([[START, 1, EXTRACT]]))
    assert not warnings
    model(torch.tensor([[1, 2]]))
    assert "task_tokens=True" in warnings[0]


def test_a_symmetric_model_refuses_a_single_text():
    with pytest.raises(ValueError, match="<delim>"):
        make(GPT1ForSequenceClassification, symmetric=True)(torch.tensor([[START, 1, EXTRACT]]))


def test_rows_of_one_token_leave_the_auxiliary_loss_nothing_to_predict():
    model = make(GPT1ForSequenceClassification)
    batch = pad([[EXTRACT], [EXTRACT]]) | {"labels": torch.tensor([0, 1])}
    loss = model.train()(**batch).loss
    loss.backward()
    torch.testing.assert_close(loss, model.eval()(**batch).loss)
