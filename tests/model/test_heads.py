"""Each head against a plain twin that runs row by row and holds all the logits."""

import random
from contextlib import nullcontext

import peft
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForQuestionAnswering, GPT1ForSequenceClassification
from modeling_gpt1.fast.packing import pack

from ..tiny import DELIM, EXTRACT, START, make, pad

pytestmark = pytest.mark.twins
LAYOUTS = [("left", True), ("left", False), ("right", True), ("right", False)]  # Padding side and packing.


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


def with_gradients(model, loss):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def assert_same_training(model, loss, expected):
    expected_loss, expected_gradients = expected
    _, gradients = with_gradients(model, loss)
    assert_close(loss, expected_loss)
    assert_close(gradients, expected_gradients, atol=2e-5, rtol=1e-4)


def words(rng, most=12):
    return rng.choices(range(4), k=rng.randint(0, most))  # so few that rows often begin alike by chance


def choices_batch(examples, side="right"):
    most = max(map(len, examples))
    batch = pad([row for rows in examples for row in rows + [[]] * (most - len(rows))], side)
    return {name: values.unflatten(0, (len(examples), most)) for name, values in batch.items()}


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {"num_labels": 3}),
        (1, {"num_labels": 1, "symmetric": True}),
        (2, {"symmetric": True}),
        (3, {"lstm_size": 8}),
    ],
)
def test_sequence_classification_equals_its_twin(seed, settings):
    rng = random.Random(seed)
    model = make(GPT1ForSequenceClassification, **settings).train()
    examples = []
    for _ in range(6):
        a = words(rng, 30)
        b = words(rng)
        rows = [[START, *a, DELIM, *b, EXTRACT]]
        if model.config.symmetric:
            rows.append([START, *b, DELIM, *a, EXTRACT])
        examples.append(rows)

    states, auxiliary = read_plainly(model, examples)
    logits = model.classifier(torch.stack([rows.sum(0) for rows in states]))
    if model.config.num_labels == 1:
        labels = torch.rand(6)
        task_loss = F.mse_loss(logits[:, 0], labels)
    else:
        labels = torch.arange(6) % model.config.num_labels
        task_loss = F.cross_entropy(logits, labels)
    expected = with_gradients(model, task_loss + auxiliary)

    for side, packing in LAYOUTS:
        output = model(**pad([rows[0] for rows in examples], side), labels=labels, packing=packing)
        assert_close(output.logits, logits)
        assert_same_training(model, output.loss, expected)


@pytest.mark.parametrize(
    ("seed", "most_choices", "settings"),
    [
        (0, 4, {}),
        (1, 4, {}),
        (2, 14, {}),
        (3, 4, {"attn_implementation": "eager"}),
        (3, 14, {"attn_implementation": "eager"}),
        (4, 4, {"lstm_size": 8}),
    ],
)
def test_multiple_choice_equals_its_twin(seed, most_choices, settings):
    rng = random.Random(seed)
    model = make(GPT1ForMultipleChoice, **settings).train()
    examples = []
    for _ in range(5):
        context = words(rng, 45)
        choices = [words(rng, 4) for _ in range(rng.randint(most_choices // 2, most_choices))]
        examples.append([[START, *context, DELIM, *choice, EXTRACT] for choice in choices])
    examples[0][1] = examples[0][0]
    examples[1][1] = [START, *words(rng), EXTRACT]
    labels = torch.tensor([0, 1, 1, 0, 1])

    states, auxiliary = read_plainly(model, examples)
    scores = [model.classifier(rows)[:, 0] for rows in states]
    task_loss = torch.stack([F.cross_entropy(*pair) for pair in zip(scores, labels, strict=True)]).mean()
    expected = with_gradients(model, task_loss + auxiliary)

    for side, packing in LAYOUTS:
        output = model(**choices_batch(examples, side), labels=labels, packing=packing)
        for ours, theirs in zip(output.logits, scores, strict=True):
            assert_close(ours[: len(theirs)], theirs)
            assert not ours.softmax(0)[len(theirs) :].any()  # These choices are missing.
        assert_same_training(model, output.loss, expected)


@pytest.mark.package_only
@pytest.mark.parametrize("choices", [1, 2])
def test_examples_of_very_different_lengths_attend_in_separate_groups(choices):
    model = make(GPT1ForMultipleChoice).train()
    examples = [[[START, *[1, 2] * n, answer, EXTRACT] for answer in range(choices)] for n in (1, 30, 2, 1)]
    batch = choices_batch(examples) | {"labels": torch.zeros(4, dtype=torch.long)}
    packing, _ = pack(model.config, batch["input_ids"], batch["attention_mask"].bool(), model.device)
    assert len(packing.groups.shapes) == 2
    expected = with_gradients(model, model(**batch, packing=False).loss)
    assert_same_training(model, model(**batch, packing=True).loss, expected)


def hook_a_block(model):
    model.model.layers[1].register_forward_hook(lambda *_: None)


def hook_every_module(model):
    return torch.nn.modules.module.register_module_forward_hook(lambda *_: None)


def ask_for_states(model):
    model(torch.tensor([[[START, EXTRACT]]]), output_hidden_states=True)


@pytest.mark.package_only
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("change", "setting", "argument", "packed"),
    [
        (None, None, None, True),
        (ask_for_states, None, None, True),
        (lambda model: model.gradient_checkpointing_enable(), None, None, True),
        (lambda model: peft.get_peft_model(model, peft.LoraConfig()), None, None, True),
        (lambda model: peft.get_peft_model(model, peft.IA3Config()), None, None, False),
        (hook_a_block, None, None, False),
        (hook_every_module, None, None, False),
        (hook_a_block, True, None, True),
        (None, False, None, False),
        (None, True, False, False),
        (None, False, True, True),
    ],
)
def test_a_plain_model_skips_padding_and_shared_contexts(training, change, setting, argument, packed, monkeypatch):
    model = make(GPT1ForMultipleChoice, packing=setting).train(training)
    handle = change and change(model)
    seen, gelu = [], F.gelu
    monkeypatch.setattr(F, "gelu", lambda x, **options: seen.append(x.shape[:2]) or gelu(x, **options))
    examples = [[[START, 1, 2, 3, DELIM, answer, EXTRACT] for answer in (5, 6, 7)], [[START, 9, EXTRACT]]]
    with handle if change is hook_every_module else nullcontext():
        model(**choices_batch(examples), packing=argument)
    assert seen[0] == ((1, 5 + 3 * 2 + 3) if packed else (6, 7))
    assert seen[-1] == ((1, 4) if packed else (6, 7))  # The last block computes only the tokens that the head reads.


@pytest.mark.parametrize("training", [False, True])
def test_hidden_states_and_attentions_come_back_in_the_inputs_layout(training):
    model = make(GPT1ForMultipleChoice, attn_implementation="eager").train(training)
    batch = choices_batch([[[START, 1, 2, DELIM, 5, EXTRACT], [START, 1, 2, DELIM, 6, 7, EXTRACT]]], "left")
    wanted = {"output_hidden_states": True, "output_attentions": True}
    ours, plain = model(**batch, **wanted), model.model(**{k: v[0] for k, v in batch.items()}, **wanted)
    assert_close((ours.hidden_states, ours.attentions), (plain.hidden_states, plain.attentions))


def test_a_symmetric_models_states_have_the_given_rows_first():
    model = make(GPT1ForSequenceClassification, symmetric=True)
    batch = pad([[START, 1, 2, DELIM, 3, EXTRACT], [START, 4, DELIM, 5, EXTRACT]])
    assert_close(model(**batch, output_hidden_states=True).hidden_states[-1][:2], model.model(**batch)[0])


@pytest.mark.parametrize("symmetric", [False, True])
def test_positions_and_embeddings_follow_their_rows(symmetric):
    model, batch = make(GPT1ForSequenceClassification, symmetric=symmetric), pad([[START, 1, 2, DELIM, 3, EXTRACT]] * 2)
    positions = torch.arange(6) + torch.tensor([[0], [7]])
    given = model(inputs_embeds=model.model.embed_tokens(batch["input_ids"]), position_ids=positions).logits
    assert_close(given[0], model(**batch).logits[0])
    model.model.embed_positions.weight.data = model.model.embed_positions.weight.data.roll(-7, dims=0)
    assert_close(given[1], model(**batch).logits[1])


def test_choices_may_come_as_rows_and_take_positions():
    model = make(GPT1ForMultipleChoice)
    batch = choices_batch([[[START, n, answer, EXTRACT] for answer in (5, 6, 7)] for n in (1, 2)])
    rows = {name: x.flatten(0, 1) for name, x in batch.items()}
    assert_close(model(**rows, num_choices=3).logits, model(**batch, position_ids=torch.arange(4)).logits)
    assert not torch.allclose(model(**batch, position_ids=torch.arange(4) + 1).logits, model(**batch).logits)
    for choices in (None, 4):
        with pytest.raises(ValueError, match=r"takes \(batch, choices, length\)"):
            model(**rows, num_choices=choices)


@pytest.mark.parametrize("packing", [True, False])
@pytest.mark.parametrize("settings", [{}, {"lstm_size": 8}])
def test_a_blank_text_with_no_frame_gets_the_bias_whatever_its_batch(packing, settings):
    model = make(GPT1ForSequenceClassification, packing=packing, add_task_tokens=False, **settings).train()
    model.classifier.bias.data = torch.tensor([1.0, 2.0])
    alone = model(**pad([[START, 1, EXTRACT]])).logits[0]
    for batch in (pad([[], [START, 1, EXTRACT]]), pad([[], [START, 1, EXTRACT]], "left"), pad([[], []])):
        output = model(**batch, labels=torch.tensor([0, 1]))
        output.loss.backward()
        assert_close(output.logits[0], model.classifier.bias)
        assert_close(output.logits[1], alone if batch["input_ids"].numel() else model.classifier.bias)
    assert all(x.grad.isfinite().all() for x in model.parameters())


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("settings", [{}, {"pad_token_id": EXTRACT}, {"eos_token_id": [EXTRACT, 40]}])
def test_a_framed_text_padded_with_extract_needs_no_mask(side, settings):
    model, batch = (
        make(GPT1ForSequenceClassification, **settings),
        pad([[START, EXTRACT], [START, 1, 2, EXTRACT]], side),
    )
    assert_close(model(batch["input_ids"].where(batch["attention_mask"] == 1, EXTRACT)).logits, model(**batch).logits)


def test_a_training_pass_that_cannot_have_the_auxiliary_loss_says_why(warned):
    model, ids = make(GPT1ForSequenceClassification).train(), torch.tensor([[START, 1, EXTRACT]])
    model(ids)
    model(inputs_embeds=model.model.embed_tokens(ids), labels=torch.tensor([0]))
    assert ["no labels" in warned[0], "embeddings" in warned[1]] == [True, True]
    alone, both = model(ids, auxiliary_loss=True).loss, model(ids, labels=torch.tensor([0])).loss
    assert_close(both - alone, model.eval()(ids, labels=torch.tensor([0])).loss)
    model(ids)
    make(GPT1ForSequenceClassification, lm_loss_weight=0).train()(ids)
    assert len(warned) == 2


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


def test_a_symmetric_model_refuses_a_single_text():
    with pytest.raises(ValueError, match="<delim>"):
        make(GPT1ForSequenceClassification, symmetric=True)(torch.tensor([[START, 1, EXTRACT]]))


def test_rows_of_one_token_leave_the_auxiliary_loss_nothing_to_predict():
    model = make(GPT1ForSequenceClassification, add_task_tokens=False)
    batch = pad([[EXTRACT], [EXTRACT]]) | {"labels": torch.tensor([0, 1])}
    loss = model.train()(**batch).loss
    loss.backward()
    torch.testing.assert_close(loss, model.eval()(**batch).loss)


@pytest.mark.parametrize("head", [GPT1ForSequenceClassification, GPT1ForMultipleChoice, GPT1ForQuestionAnswering])
def test_a_head_runs_when_resizing_has_removed_the_task_tokens(head):
    model = make(head)
    unframed = make(head, add_task_tokens=False)
    model.resize_token_embeddings(START)
    ids = torch.tensor([[[1, 2, 3]]] if head is GPT1ForMultipleChoice else [[1, 2, 3]])
    assert_close(model(ids)[0], unframed(ids)[0])
    assert_close(model(inputs_embeds=model.model.embed_tokens(ids))[0], unframed(ids)[0])


def test_one_class_is_no_regression_if_the_config_says_so():
    model = make(GPT1ForSequenceClassification, num_labels=1)
    model.config.problem_type = "single_label_classification"
    assert model(torch.tensor([[1, 2], [3, 4]]), labels=torch.tensor([0, 0])).loss == 0
