import pytest
import torch
from captum.attr import LayerIntegratedGradients

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification

from ..tiny import DELIM, EXTRACT, START, make, pad


@pytest.mark.parametrize("layer", ["model.embed_tokens", "model.layers.0"])
@pytest.mark.parametrize(
    ("head", "symmetric"),
    [(GPT1ForSequenceClassification, False), (GPT1ForSequenceClassification, True), (GPT1ForMultipleChoice, False)],
)
def test_integrated_gradients_add_up_to_the_change_in_the_logit(head, symmetric, layer):
    model = make(head, symmetric=symmetric)
    ids, mask = pad([[START, 1, DELIM, 2, EXTRACT], [START, 3, 4, DELIM, 5, 6, EXTRACT]]).values()
    if head is GPT1ForMultipleChoice:
        ids, mask = ids[None], mask[None]
    baseline = ids.where(ids >= START, 0)
    method = LayerIntegratedGradients(lambda *inputs: model(*inputs).logits[:, 0], model.get_submodule(layer))
    shares = method.attribute(ids, baseline, additional_forward_args=mask, n_steps=100)
    assert shares.shape == (4 if symmetric and "layers" in layer else 2, 7, 16)
    change = (model(ids, mask).logits - model(baseline, mask).logits)[:, 0]
    torch.testing.assert_close(shares.reshape(len(change), -1).sum(dim=-1).float(), change, atol=1e-3, rtol=0)
