"""The code that only a GPU takes, run on the CPU and compared with the plain operations."""

import random
from collections import Counter

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu_contenders import Peer
from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification
from modeling_gpt1.fast import devices, kernels, packing, precision

from ..tiny import DELIM, EXTRACT, START, inputs, make, pad

pytestmark = pytest.mark.cpu


@pytest.fixture
def gpu_code(monkeypatch):
    monkeypatch.setattr(devices, "HOST_TYPE", "none")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        launches_nothing = func.is_view or name in ("_unsafe_view", "empty", "empty_like")
        if not launches_nothing:
            self.counts[name] += 1
        return func(*args, **(kwargs or {}))


def step(model, batch, dtype=torch.bfloat16):
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        loss = model(**batch).loss
    return loss, torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.usefixtures("gpu_code")
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.filterwarnings("ignore:.*checkpointing.*deprecated")
def test_casting_a_blocks_weights_together_equals_autocast(checkpointing, monkeypatch):
    model = make(GPT1ForMultipleChoice).train()
    if checkpointing:
        model.gradient_checkpointing_enable()
    batch = inputs(GPT1ForMultipleChoice, labelled=True)
    with Operations() as together:
        result = step(model, batch)
    monkeypatch.setattr(precision, "_trains_in_fp32", lambda *_: False)
    with Operations() as one_by_one:
        assert_close(result, step(model, batch), atol=0, rtol=0)

    # Each of two blocks has eight parameters, which are cast there and back.
    assert one_by_one.counts["_to_copy"] - together.counts["_to_copy"] >= 2 * 8 * 2


@pytest.mark.usefixtures("gpu_code")
def test_a_layer_with_a_hook_is_still_called():
    model = make(GPT1ForSequenceClassification).train()
    calls = []
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: calls.append("up_proj"))
    step(model, inputs(GPT1ForSequenceClassification, labelled=True))
    assert calls == ["up_proj"]


@pytest.mark.usefixtures("gpu_code")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_one_pass_loss_follows_fp32_in_half_precision(dtype):
    model = make(GPT1ForCausalLM, initializer_range=0.05).train()
    batch = inputs(GPT1ForCausalLM, labelled=True)
    exact_loss, exact_gradient = step(model, batch, dtype=None)
    loss, gradient = step(model, batch | {"skip_logits": True}, dtype)
    assert_close(loss, exact_loss, atol=0, rtol=0.01)
    assert (gradient - exact_gradient).norm() < 0.02 * exact_gradient.norm()


@pytest.mark.usefixtures("gpu_code")
def test_a_compiled_model_trains_with_a_bf16_residual_stream():
    torch.compiler.reset()
    model = make(GPT1ForCausalLM, num_hidden_layers=1, initializer_range=0.05).train()
    ids = torch.arange(18).view(2, 9)
    batch = {"input_ids": ids, "labels": ids, "skip_logits": True}
    exact_loss, exact_gradient = step(model, batch, dtype=None)

    norm_outputs = []
    model.model.layers[0].mlp.register_forward_pre_hook(lambda _, args: norm_outputs.append(args[0].dtype))
    step(model, batch)
    loss, gradient = step(torch.compile(model, backend="eager", fullgraph=True), batch)
    assert norm_outputs == [torch.float32, torch.bfloat16]
    assert_close(loss, exact_loss, atol=0, rtol=0.01)
    assert (gradient - exact_gradient).norm() < 0.02 * exact_gradient.norm()


def random_batch(model_class, count, longest):
    """Pairs of random lengths. With choices, each example has two that begin alike, and the first lacks a third."""
    rng = random.Random(0)

    def text():
        return rng.choices(range(START), k=rng.randint(1, longest))

    if model_class is GPT1ForSequenceClassification:
        batch = pad([[START, *text(), DELIM, *text(), EXTRACT] for _ in range(count)], "left")
    else:
        contexts = [text() for _ in range(count)]
        rows = [[START, *context, DELIM, *text(), EXTRACT] for context in contexts for _ in range(3)]
        rows[2] = []
        batch = {name: x.unflatten(0, (count, 3)) for name, x in pad(rows).items()}
    return batch | {"labels": torch.arange(count) % 2}


TASK_HEADS = [
    (GPT1ForSequenceClassification, {}),
    (GPT1ForSequenceClassification, {"symmetric": True}),
    (GPT1ForMultipleChoice, {}),
]


@pytest.mark.usefixtures("gpu_code")
@pytest.mark.parametrize(("model_class", "settings"), TASK_HEADS)
@pytest.mark.parametrize("is_small", [True, False])
def test_a_batch_has_the_results_of_padded_rows_whether_or_not_it_shares_rows(
    model_class, settings, is_small, monkeypatch
):
    if not is_small:
        monkeypatch.setattr(packing, "MAX_SMALL_BATCH_TOKENS", 0)
    model = make(model_class, packing=True, **settings).train()
    batch = random_batch(model_class, count=20, longest=12)
    widths = []
    model.model.layers[0].register_forward_hook(lambda module, args, output: widths.append(output.shape[1]))
    assert_close(step(model, batch, None), step(model, batch | {"packing": False}, None), atol=2e-5, rtol=1e-4)
    assert (widths[0] % packing.MIN_ROW_WIDTH == 0) == is_small


@pytest.mark.usefixtures("gpu_code")
@pytest.mark.parametrize(("model_class", "settings"), TASK_HEADS)
def test_a_head_takes_fewer_operations_than_gpt2(model_class, settings):
    """At a small batch, the time that the host takes to launch these decides a GPU's speed."""

    def operations(model, batch):
        with Operations() as counted, torch.autocast("cpu", torch.bfloat16):
            model(**batch)["loss"].backward()
        return counted.counts.total()

    model = make(model_class, num_hidden_layers=12, **settings).train()
    padded = pad([[START, 1, DELIM, 2, EXTRACT]] * 2) | {"labels": torch.tensor([0, 1])}
    gpt2 = Peer("GPT2", "rte", model.config).eval()  # Like ours, it then has no dropout.
    assert operations(model, random_batch(model_class, count=8, longest=12)) < operations(gpt2, padded)


@pytest.fixture
def mps(gpu_code, monkeypatch):
    """Every tensor says that it is on MPS, whose fused attention runs whenever no gradient is needed."""
    sdpa = F.scaled_dot_product_attention

    class Refusing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if func is sdpa and kwargs.get("dropout_p") and not any(x.requires_grad for x in args[:3]):
                raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout.")
            return func(*args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    with Refusing():
        yield


@pytest.mark.usefixtures("mps")
@pytest.mark.parametrize("model_class", [GPT1ForSequenceClassification, GPT1ForMultipleChoice])
def test_a_frozen_backbone_trains_with_attention_dropout_on_mps(model_class):
    model = make(model_class, attention_dropout=0.5, lm_loss_weight=0).train()
    model.model.requires_grad_(False)
    batch = inputs(model_class, labelled=True)
    first, second = (model(**batch).loss for _ in range(2))
    first.backward()
    assert first != second
    assert model.classifier.weight.grad.any()


@pytest.mark.usefixtures("mps")
@pytest.mark.parametrize("mask", ["causal", "boolean", "additive"])
def test_attention_on_mps_equals_sdpa(mask):
    query, key, value = torch.randn(3, 2, 2, 4, 8, generator=torch.Generator().manual_seed(0))
    is_real = pad([[1, 2, 3, 4], [5, 6]])["attention_mask"].bool()[:, None, None]
    options = {
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": is_real},
        "additive": {"attn_mask": is_real.float().log()},
    }[mask]
    expected = F.scaled_dot_product_attention(query, key, value, **options)
    assert_close(kernels.attention(query, key, value, dropout_p=1e-12, **options), expected)
