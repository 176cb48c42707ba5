import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice
from modeling_gpt1.training import PretrainingArguments

from ..tiny import EXTRACT, make

pytestmark = pytest.mark.gpu
WIDE = {"hidden_size": 128, "initializer_range": 0.02}  # heads of 64, as in the paper


def step(model, bf16):
    torch.manual_seed(0)
    ids = torch.randint(40, (4, 2, 64), device="cuda")
    ids[..., -1], ids[:, 1, :40] = EXTRACT, ids[:, 0, :40]
    batch = {"input_ids": ids, "labels": torch.tensor([0, 1, 1, 0], device="cuda")}
    if isinstance(model, GPT1ForCausalLM):
        batch = {"input_ids": ids[:, 0], "labels": ids[:, 0], "skip_logits": True}
    with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
        loss = model(**batch).loss
    return loss.item(), torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, GPT1ForMultipleChoice])
def test_bf16_follows_fp32(model_class):
    model = make(model_class, **WIDE).cuda().train()
    (loss, gradient), (exact_loss, exact_gradient) = step(model, bf16=True), step(model, bf16=False)
    assert loss == pytest.approx(exact_loss, rel=0.01)
    assert torch.cosine_similarity(gradient, exact_gradient, dim=0) > 0.99


def test_pretraining_runs_a_flash_kernel():
    model = make(GPT1ForCausalLM, attention_dropout=0.1, **WIDE).cuda().train()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(model, bf16=True)
    kernels = {event.name for event in profile.events()}
    assert "aten::_scaled_dot_product_flash_attention" in kernels


@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, GPT1ForMultipleChoice])
def test_attention_avoids_cudnn_unless_it_is_asked_for(model_class):
    def kernels():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            step(make(model_class, **WIDE).cuda().train(), bf16=True)
        return " ".join(event.name for event in profile.events())

    assert "cudnn_attention" not in kernels()
    assert torch.backends.cuda.cudnn_sdp_enabled()
    if torch.cuda.get_device_capability()[0] >= 9:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            assert "cudnn_attention" in kernels()


def test_the_recipe_chooses_the_fast_settings(tmp_path):
    args = PretrainingArguments(tmp_path)
    assert args.torch_compile
    assert args.bf16 == bool(args.tf32) == torch.cuda.is_bf16_supported(including_emulation=False)
