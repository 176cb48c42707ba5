"""Each place where the paper drops values, seen with all the others off."""

import pytest
import torch
from torch.testing import assert_close

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification, GPT1ForTokenClassification, GPT1Model

from ..tiny import make

pytestmark = pytest.mark.twins
RATE = 0.25
IDS = torch.randint(40, (32, 40), generator=torch.Generator().manual_seed(0))


def record(model, *names):
    """Each named module's first input and its output, once the model has run."""
    seen = {}
    for name in names:
        model.get_submodule(name).register_forward_hook(
            lambda _, args, output, name=name: seen.update(
                {name: (args[0], output[0] if isinstance(output, tuple) else output)}
            )
        )
    return seen


def assert_dropped(result, source):
    """`result` is `source` with the right share of zeros, and the rest scaled up."""
    dropped = (result.abs() < 1e-6) & (source.abs() > 1e-4)
    assert (dropped.sum() / (source.abs() > 1e-4).sum()).item() == pytest.approx(RATE, abs=0.06)
    assert_close(result[~dropped], source[~dropped] / (1 - RATE), atol=2e-4, rtol=1e-3)


def test_dropout_acts_on_the_summed_embeddings():
    model = make(GPT1Model, embedding_dropout=RATE).train()
    seen = record(model, "embed_tokens", "embed_positions", "layers.0")
    model(IDS)
    assert_dropped(seen["layers.0"][0], seen["embed_tokens"][1] + seen["embed_positions"][1])


@pytest.mark.parametrize("branch", ["attention", "mlp"])
def test_dropout_acts_on_each_residual_branch(branch):
    model, name = make(GPT1Model, residual_dropout=RATE).train(), f"layers.1.{branch}"
    seen = record(model, name, f"{name}_norm")
    model(IDS)
    assert_dropped(seen[f"{name}_norm"][0] - seen[name][0], seen[name][1])


@pytest.mark.parametrize("kernel", ["eager", "cpu", "sdpa", "packed"])
def test_dropout_acts_on_the_attention_weights(kernel, monkeypatch):
    """A first token attends to itself alone, so each head gives that token's value or nothing."""
    if kernel == "sdpa":  # as on a GPU
        monkeypatch.setattr("modeling_gpt1.fast.kernels.is_eager_cpu", lambda _: False)
    settings = {"attention_dropout": RATE, "attn_implementation": "eager" if kernel == "eager" else "sdpa"}
    model, name = (
        make(GPT1ForSequenceClassification, packing=kernel == "packed", add_task_tokens=False, **settings),
        "model.layers.0.attention",
    )
    seen = record(model, f"{name}.qkv_proj", f"{name}.out_proj")
    model.train()(IDS.view(-1, 4))
    values, heads = seen[f"{name}.qkv_proj"][1][..., 32:], seen[f"{name}.out_proj"][0]
    assert_dropped(*(x.reshape(-1, 4, 16)[:, 0] for x in (heads, values)))


def test_dropout_acts_on_the_lstms_states():
    model = make(GPT1Model, lstm_size=8, residual_dropout=RATE).train()
    seen = record(model, "layers.0.lstm", "layers.0.out_proj")
    model(IDS)
    assert_dropped(seen["layers.0.out_proj"][0], seen["layers.0.lstm"][1])


@pytest.mark.parametrize("head", [GPT1ForSequenceClassification, GPT1ForMultipleChoice, GPT1ForTokenClassification])
def test_dropout_acts_on_a_classifiers_input(head):
    model, ids = make(head, classifier_dropout=RATE), IDS[:, None] if head is GPT1ForMultipleChoice else IDS
    seen = record(model, "classifier")
    model(ids)
    plain = seen["classifier"][0]
    model.train()(ids)
    assert_dropped(seen["classifier"][0], plain)


@pytest.mark.parametrize("site", ["embedding", "attention", "residual", "classifier"])
def test_a_rate_follows_the_config_and_applies_to_training_alone(site):
    model = make(GPT1ForSequenceClassification)
    plain = model(IDS).logits
    setattr(model.config, f"{site}_dropout", RATE)
    assert torch.equal(model(IDS).logits, plain)
    assert not torch.allclose(model.train()(IDS).logits, plain, atol=1e-3)
