"""Each fast path against the plain operation, and what a GPU needs of the model, checked on the CPU."""

import itertools
import runpy

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1Tokenizer
from modeling_gpt1.fast import decoder, devices, kernels, loss

from ..tiny import make, pad


def assert_same_with_gradients(ours, plain, inputs):
    assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(plain)
    assert_close(*(torch.autograd.grad(y, inputs, direction) for y in (ours, plain)), atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.mark.parametrize("shape", [(1, 24), (5, 24), (2, 7, 24), (2, 70, 24)])
def test_linear_equals_torchs(shape, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN_ROWS", range(1, 2**40))  # whatever this CPU would choose
    inputs = [torch.randn(size, requires_grad=True) for size in (shape, (40, 24), (40,))]
    assert_same_with_gradients(kernels.linear(*inputs), F.linear(*inputs), inputs)


def test_the_model_is_the_same_with_either_library(monkeypatch):
    model, ids = make(GPT1ForCausalLM), torch.randint(40, (2, 9))
    monkeypatch.setattr(kernels, "_ONEDNN_ROWS", range(1, 2**40))
    through_onednn = model(ids).logits
    monkeypatch.setattr(kernels, "_ONEDNN_ROWS", range(0))
    assert_same_with_gradients(through_onednn, model(ids).logits, list(model.parameters()))


@pytest.mark.parametrize("training", [False, True])
def test_the_blocks_reach_the_kernels(training, monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN_ROWS", range(1, 2**40))
    model = make(GPT1ForCausalLM, attention_dropout=0.1).train(training)
    with torch.profiler.profile() as profile:
        model(torch.randint(40, (2, 9)))
    names = [event.name for event in profile.events()]
    assert names.count("mkldnn::_linear_pointwise") == 2 * 4 + 1
    assert ("aten::scaled_dot_product_attention" in names) != training


def test_the_model_runs_on_a_torch_without_the_private_and_recent_names(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(torch.ops, "mkldnn", object())
        patch.delattr(torch._C, "_are_functorch_transforms_active")
        kernel_fallbacks = runpy.run_path(kernels.__file__, run_name=kernels.__name__)
        device_fallbacks = runpy.run_path(devices.__file__)
    model = make(GPT1ForMultipleChoice).train()
    ids = torch.randint(40, (2, 2, 9))
    expected = model(ids, labels=torch.tensor([0, 1])).loss
    for name in ("_onednn_linear", "_ONEDNN_ROWS"):
        monkeypatch.setattr(kernels, name, kernel_fallbacks[name])
    monkeypatch.setattr(devices, "_functorch_is_active", device_fallbacks["_functorch_is_active"])
    assert_same_with_gradients(model(ids, labels=torch.tensor([0, 1])).loss, expected, list(model.parameters()))


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    result = kernels.dropout(torch.ones(250_000, 4), 0.1, training=True)
    dropped = (result == 0).float()
    assert_close(dropped.mean(0), torch.full((4,), 0.1), atol=3e-3, rtol=0)
    assert_close(dropped.T.corrcoef(), torch.eye(4), atol=0.01, rtol=0)  # these four share a random number
    assert result.mean().item() == pytest.approx(1, abs=2e-3)
    assert kernels.dropout(result, 0.1, training=False) is result


@pytest.mark.parametrize("masked", [False, True])
def test_tiled_attention_equals_sdpa(masked, monkeypatch):
    inputs = [torch.randn(2, 2, 300, 8, requires_grad=True) for _ in range(3)]
    mask = ((torch.rand(2, 1, 300, 300) > 0.3) | torch.eye(300, dtype=torch.bool)).tril() if masked else None
    plain = F.scaled_dot_product_attention(*inputs, mask, is_causal=not masked)
    monkeypatch.setattr(F, "scaled_dot_product_attention", None)
    ours = kernels.attention(*inputs, mask, dropout_p=1e-12, scale=8**-0.5, is_causal=not masked)
    assert_same_with_gradients(ours, plain, inputs)


@pytest.mark.parametrize("count", [None, 40])
def test_the_chunked_loss_equals_the_loss_from_logits(count, monkeypatch):
    monkeypatch.setattr(loss, "_CPU_TILE", loss._Tile(tokens=5, vocabulary_entries=16))
    model, ids = make(GPT1ForCausalLM).train(), torch.randint(40, (3, 9))
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids < 10, -100), "num_items_in_batch": count}
    ours = model(**batch, skip_logits=True)
    assert ours.logits is None
    assert_same_with_gradients(ours.loss, model(**batch).loss, list(model.parameters()))


def compile_and_record(model, **options):
    graphs = []
    return torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward, **options), graphs


@pytest.mark.cpu
def test_the_pretraining_step_is_one_graph_with_no_mask_and_recompiles_once():
    model = make(GPT1ForCausalLM, attention_dropout=0.1, num_hidden_layers=1).train()
    compiled, graphs = compile_and_record(model, fullgraph=True)
    for shape in [(2, 8), (3, 12), (4, 20), (5, 9), (6, 31)]:
        ids = torch.randint(40, shape)
        compiled(input_ids=ids, labels=ids, skip_logits=True, num_items_in_batch=torch.tensor(9)).loss.backward()
    assert len(graphs) == 2  # the first shape, then any
    calls = [node for node in graphs[1].graph.nodes if node.target is F.scaled_dot_product_attention]
    assert [(node.kwargs["attn_mask"], node.kwargs["is_causal"]) for node in calls] == [(None, True)]


@pytest.mark.cpu
@pytest.mark.parametrize("host_type", ["cpu", "none"])
def test_the_compiled_step_has_the_plain_gradients(host_type, monkeypatch):
    monkeypatch.setattr(devices, "HOST_TYPE", host_type)
    monkeypatch.setattr(loss, "_CPU_TILE", loss._Tile(tokens=1024, vocabulary_entries=64))
    model = make(GPT1ForCausalLM, vocab_size=80, num_hidden_layers=1).train()
    ids = torch.randint(80, (2, 9))
    ours = torch.compile(model, backend="aot_eager", fullgraph=True)(ids, labels=ids, skip_logits=True).loss
    assert_same_with_gradients(ours, model(ids, labels=ids).loss, list(model.parameters()))


def test_right_padding_passes_no_mask_to_sdpa(monkeypatch):
    masks, sdpa = [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *a, **k: masks.append(k["attn_mask"]) or sdpa(*a, **k)
    )
    make(GPT1ForCausalLM)(**pad([[1, 2, 3], [4]]))
    assert masks == [None, None]


@pytest.mark.parametrize("task_tokens", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_special_tokens": False},
        {"truncation": True, "padding": True, "return_tensors": "np"},
        {"truncation": True, "max_length": 5},
        {"padding": "max_length"},
    ],
)
def test_a_short_text_is_encoded_as_in_a_full_call_whatever_came_before(task_tokens, options, base):
    tokenizer = GPT1Tokenizer.from_pretrained(base, task_tokens=task_tokens)
    earlier_calls = [
        {},
        {"padding": "max_length"},
        {"padding": True, "pad_to_multiple_of": 8},
        {"truncation": True, "max_length": 4},
        {"truncation": "only_second", "max_length": 8},
    ]
    texts = ["", "a", " The cat didn't sit.", "a <extract>", "a &amp; b", "a\nb", "cafe\u0301", "“It’s…”"]
    for earlier_call, text in itertools.product(earlier_calls, texts):
        tokenizer(["a"], **earlier_call)
        ids = tokenizer.encode(text, **options)
        tokenizer(["a"], **earlier_call)
        short = tokenizer(text, **options)
        full = tokenizer(text=text, **options)
        np.testing.assert_equal(dict(short), dict(full))
        np.testing.assert_equal(ids, full.input_ids)
        assert (short.encodings[0].offsets, short.word_ids()) == (full.encodings[0].offsets, full.word_ids())


@pytest.mark.cpu
@pytest.mark.parametrize("shape", [(3, 7), (7,)])
def test_a_bare_block_gives_the_same_in_chunks(shape, monkeypatch):
    block = make(GPT1ForCausalLM).model.layers[0]
    x = torch.randn(*shape, block.mlp_norm.weight.numel())
    with torch.no_grad():
        expected = block.run_bare(x, lambda qkv: qkv.chunk(3, dim=-1)[2])
        monkeypatch.setattr(decoder, "_TOKENS_PER_CHUNK", 4)
        torch.testing.assert_close(block.run_bare(x, lambda qkv: qkv.chunk(3, dim=-1)[2]), expected)


def drop_out_in_evaluation(block):
    block.dropout.p = 1.0
    block.dropout.train()


@pytest.mark.cpu
@pytest.mark.parametrize(
    "change",
    [
        lambda block: None,
        lambda block: setattr(block, "mlp", torch.nn.Identity()),
        lambda block: setattr(block.mlp, "forward", lambda x: x),
        lambda block: block.mlp.up_proj.register_forward_hook(lambda _, __, output: 2 * output),
        drop_out_in_evaluation,
    ],
)
def test_a_block_without_gradients_follows_every_change_to_its_layers(change):
    model = make(GPT1ForCausalLM)
    change(model.model.layers[0])
    ids = torch.tensor([[1, 2, 3]])
    expected = model(ids).logits
    with torch.no_grad():
        torch.testing.assert_close(model(ids).logits, expected)
