"""The model on one GPU, on two and offloaded. The GPUs are stand-ins, so this says nothing about their kernels."""

import copy

import pytest
import torch
from accelerate import cpu_offload, dispatch_model
from torch import distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import Trainer, TrainingArguments

from modeling_gpt1 import (
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
)
from modeling_gpt1.fast import loss as fast_loss
from modeling_gpt1.inference.scoring import score

from ..tiny import DELIM, EXTRACT, START, make, pad
from .stand_ins import FakeGPUs, play_data_parallel, play_flash_attention

HEADS = {
    "language": (GPT1ForCausalLM, {}),
    "language without logits": (GPT1ForCausalLM, {}),
    "classes": (GPT1ForSequenceClassification, {}),
    "similarity": (GPT1ForSequenceClassification, {"symmetric": True, "num_labels": 1}),
    "choices": (GPT1ForMultipleChoice, {}),
    "tokens": (GPT1ForTokenClassification, {}),
    "answers": (GPT1ForQuestionAnswering, {}),
}
PACKING_HEADS = ("classes", "similarity", "choices")
every_head = pytest.mark.parametrize("head", HEADS)
either_mode = pytest.mark.parametrize("training", [True, False])
either_side = pytest.mark.parametrize("side", ["right", "left"])
TEXTS, CONTEXTS = [[1, 2, 3], [1, 2, 4, 5], [6]], [[7, 8], [7, 8], [9]]


def build(head, **settings):
    model_class, own = HEADS[head]
    return make(model_class, **own | settings)


def labelled(head, side="right"):
    """Four examples of different lengths."""
    rows = [[START, *range(1, 2 + i // 2), DELIM, *range(9 + i, 10 + i + i % 3), EXTRACT] for i in range(8)]
    batch, labels = pad(rows if head == "choices" else rows[::2], side), torch.tensor([0, 1, 1, 0])
    ids, is_padding = batch["input_ids"], batch["attention_mask"] == 0
    if head == "choices":
        return {name: x.unflatten(0, (4, 2)) for name, x in batch.items()} | {"labels": labels}
    if head == "answers":
        return batch | {"start_positions": labels + 2, "end_positions": labels + 3}
    if head.startswith("language"):
        options = {"skip_logits": True} if head == "language without logits" else {}
        return batch | {"labels": ids.masked_fill(is_padding | (ids == START), -100)} | options
    by_head = {"tokens": (ids % 2).masked_fill(is_padding, -100), "similarity": labels.float()}
    return batch | {"labels": by_head.get(head, labels)}


def on_gpu(batch):
    return {name: x.to("cuda:0") if torch.is_tensor(x) else x for name, x in batch.items()}


def with_gradients(model, loss):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def assert_same_training(model, loss, expected):
    assert_close(with_gradients(model, loss), expected, atol=2e-5, rtol=1e-4)


@every_head
@either_mode
@pytest.mark.parametrize("padding", ["right", "left", "without a mask"])
def test_a_forward_pass_waits_for_the_gpu_once_at_most(head, training, padding):
    model, batch = build(head).train(training), labelled(head, "left" if padding == "left" else "right")
    if padding == "without a mask":
        del batch["attention_mask"]
    expected = with_gradients(model, model(**batch).loss)
    with FakeGPUs() as gpus:
        model, batch = model.to("cuda:0"), on_gpu(batch)
        gpus.waits.clear()
        loss = model(**batch).loss
        assert loss.is_cuda
    reads_nothing = padding == "without a mask" and head not in PACKING_HEADS
    assert gpus.waits == ([] if reads_nothing else ["copy to cpu"])
    assert_same_training(model, loss, expected)


def test_the_loss_multiplies_by_a_padded_vocabulary_on_a_gpu(monkeypatch):
    monkeypatch.setattr(fast_loss, "_GPU_CHUNK_TOKENS", 16)
    model, batch = build("language", vocab_size=128 + 64 + 34).train(), labelled("language")
    batch["labels"][:, 1] = torch.tensor([127, 128, 192, 225])
    expected, widths = with_gradients(model, model(**batch).loss), set()
    monkeypatch.setattr(fast_loss, "linear", lambda x, weight: widths.update(weight.shape) or F.linear(x, weight))
    with FakeGPUs():
        loss = model.to("cuda:0")(**on_gpu(batch), skip_logits=True).loss
    assert {width for width in widths if width > 16} == {256}
    assert_same_training(model, loss, expected)


def split_over_two_gpus(model, layout):
    """As `device_map="auto"` does: in order, with the tied output layer beside the embeddings."""
    first = ("model.embed_tokens", "lm_head", "model.embed_positions", "model.dropout", "model.layers.0")
    later = [f"model.layers.{i}" for i in range(1, model.config.num_hidden_layers)]
    names = [*first, *later, "dropout", "classifier", "qa_outputs"]
    names = [name for name in names if name in dict(model.named_modules())]
    on_first = {"embeddings": first[:2], "first block": first, "all blocks": (*first, *later)}[layout]
    devices = {name: "cuda:0" if name in on_first else "cuda:1" for name in names}
    return dispatch_model(model, devices, main_device="cuda:0", skip_keys=model._skip_keys_device_placement)


@every_head
@either_mode
def test_a_model_split_over_two_gpus_has_the_same_loss(head, training):
    model = build(head).train(training)
    batch = labelled(head, "left")
    expected = with_gradients(model, model(**batch).loss)
    for layout in ("embeddings", "first block", "all blocks"):
        split = copy.deepcopy(model)
        with FakeGPUs():
            loss = split_over_two_gpus(split, layout)(**on_gpu(batch)).loss
        assert_same_training(split, loss, expected)


def partly_on_disk(model, folder):
    model.save_pretrained(folder / "model")
    room = {"max_memory": {"cpu": model.get_memory_footprint() - 1}, "offload_folder": folder / "offloaded"}
    loaded = type(model).from_pretrained(folder / "model", device_map="auto", **room)
    assert set(loaded.hf_device_map.values()) == {"cpu", "disk"}
    return loaded


def offloaded_from_a_gpu(model):
    """Each weight visits the GPU for its own layer's call. Otherwise it is on the device "meta"."""
    return cpu_offload(copy.deepcopy(model), torch.device("cuda:0"))


@pytest.mark.parametrize(
    ("head", "packing"), [*((head, False) for head in HEADS), *((head, True) for head in PACKING_HEADS)]
)
@torch.no_grad()
def test_an_offloaded_model_has_the_same_outputs(head, packing, tmp_path):
    model = build(head, packing=packing, num_hidden_layers=4).train()
    batch = labelled(head)
    expected = dict(model(**batch))
    assert_close(dict(partly_on_disk(model, tmp_path).train()(**batch)), expected)
    with FakeGPUs():
        output = offloaded_from_a_gpu(model)(**batch)
    assert_close(dict(output), expected)


@pytest.mark.parametrize("settings", [{}, {"packing": False}, {"lstm_size": 8}])
@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
def test_scores_do_not_depend_on_where_the_layers_are(settings, tokenizer, tmp_path):
    model = build("language", num_hidden_layers=4, **settings)
    expected = pytest.approx(score(model, tokenizer, TEXTS, CONTEXTS), rel=1e-5)
    assert score(partly_on_disk(model, tmp_path), tokenizer, TEXTS, CONTEXTS) == expected
    with FakeGPUs():
        assert score(offloaded_from_a_gpu(model), tokenizer, TEXTS, CONTEXTS) == expected
        assert score(split_over_two_gpus(model, "first block"), tokenizer, TEXTS, CONTEXTS) == expected


def train_and_evaluate(head, gpus, folder, **settings):
    model, batch = build(head), labelled(head)
    options = {name: batch.pop(name) for name in ("skip_logits",) if name in batch}
    examples = [{name: x[i % 4] for name, x in batch.items()} for i in (0, 1, 2, 3, 3, 3, 0, 2)]
    sizes = dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size"), 4 // gpus)
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "save_strategy": "no", "report_to": "none"}
    args = TrainingArguments(folder, use_cpu=True, max_steps=2, **sizes, **plain, **settings)
    args._n_gpu = gpus
    trainer = Trainer(model, args, lambda rows: torch.utils.data.default_collate(rows) | options, examples, examples)
    loss = trainer.train().training_loss
    assert isinstance(trainer.model_wrapped, torch.nn.DataParallel) == (gpus > 1)
    return loss, trainer.evaluate()["eval_loss"], model.state_dict()


@pytest.mark.parametrize(("head", "accumulation"), [*((head, 2) for head in HEADS), ("language", 1), ("choices", 1)])
def test_the_stock_trainer_learns_the_same_under_data_parallel(head, accumulation, tmp_path, monkeypatch):
    expected = train_and_evaluate(head, 1, tmp_path, gradient_accumulation_steps=accumulation)
    play_data_parallel(monkeypatch)
    got = train_and_evaluate(head, 2, tmp_path, gradient_accumulation_steps=accumulation)
    assert_close(got, expected, atol=1e-5, rtol=1e-5)


@pytest.fixture
def one_process_group():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("head", ["language without logits", "choices"])
@pytest.mark.usefixtures("one_process_group")
def test_fsdps_mixed_precision_leaves_the_token_weights_in_fp32(head, monkeypatch):
    seen, apply = [], fast_loss._ChunkedLoss.apply
    monkeypatch.setattr(fast_loss._ChunkedLoss, "apply", lambda *args: seen.append(args) or apply(*args))
    model, batch = build(head, packing=False).train(), labelled(head)
    count = {"num_items_in_batch": torch.tensor(22.0)} if head != "choices" else {}  # a float, as Trainer's is
    model(**batch, **count)
    mesh = distributed.device_mesh.init_device_mesh("cpu", (1,))
    for module in ([model.model.embed_tokens, model.lm_head], model):  # as Accelerate groups them
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    model(**batch, **count)
    (*_, exact, _), (hidden, *_, weights, _) = seen
    assert hidden.dtype == torch.bfloat16
    assert_close(weights, exact, atol=0, rtol=0)


@pytest.fixture
def flash(monkeypatch):
    return play_flash_attention(monkeypatch)


FLASH = {"attn_implementation": "flash_attention_2"}


@every_head
@either_mode
@either_side
def test_flash_attention_equals_sdpa(head, training, side, flash):
    plain, model, batch = build(head).train(training), build(head, **FLASH).train(training), labelled(head, side)
    if head == "answers":  # its softmax covers the padding, whose states are arbitrary
        batch = batch | {"attention_mask": torch.ones_like(batch["attention_mask"])}
    assert_same_training(model, model(**batch).loss, with_gradients(plain, plain(**batch).loss))
    assert len(flash) == model.config.num_hidden_layers


@pytest.mark.parametrize("head", PACKING_HEADS)
@either_side
def test_flash_attention_takes_packed_rows_without_padding_or_a_further_wait(head, side, flash):
    batch = labelled(head, side)
    with FakeGPUs() as gpus:
        model, moved = build(head, **FLASH).to("cuda:0").train(), on_gpu(batch)
        gpus.waits.clear()
        model(**moved)
    lengths = batch["attention_mask"].sum(dim=-1).flatten().repeat_interleave(1 + model.config.symmetric)
    assert flash[0] == lengths.tolist()
    assert gpus.waits == ["copy to cpu"]


def test_flash_attention_takes_missing_blank_and_repeated_choices(flash):
    text = [START, 1, 2, DELIM, 3, EXTRACT]
    rows = [text, text, [*text[:4], 4, 5, EXTRACT], [], [], [], [], text, text[:3], text, text[:3], []]
    batch = {name: x.unflatten(0, (4, 3)) for name, x in pad(rows).items()} | {"labels": torch.tensor([2, 0, 1, 0])}
    plain, model = build("choices", packing=False).train(), build("choices", **FLASH).train()
    assert_same_training(model, model(**batch).loss, with_gradients(plain, plain(**batch).loss))


@pytest.mark.parametrize("positions", [[[0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 0, 1]], [[3, 4, 5, 0, 1, 2]], [range(6)]])
def test_flash_attention_keeps_documents_apart_in_any_batch(positions, flash):
    batch = {"input_ids": torch.arange(12).view(2, 6), "position_ids": torch.tensor(positions)}
    assert_close(build("language", **FLASH)(**batch).logits, build("language")(**batch).logits)


def test_flash_attention_finds_no_documents_where_there_is_a_mask(flash):
    batch = pad([[1, 2, 3, 4]]) | {"position_ids": torch.tensor([[0, 1, 0, 1]])}
    assert_close(build("language", **FLASH)(**batch).logits, build("language")(**batch).logits)


def test_flash_attention_generates_and_scores_as_sdpa_does(flash, tokenizer):
    plain, model, prompts = build("language"), build("language", **FLASH), pad([[1, 2, 3, 4], [5]], "left")
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    assert_close(*(each.generate(**prompts, **options).logits for each in (model, plain)))
    assert_close(*(score(each, tokenizer, TEXTS, CONTEXTS) for each in (model, plain)), atol=1e-5, rtol=0)


def test_flash_attention_refuses_what_it_would_misread(flash):
    model, ids = build("language", **FLASH), torch.tensor([[1, 2, 3]])
    with pytest.raises(ValueError, match="4D mask"):
        model(ids, torch.ones(1, 1, 3, 3, dtype=torch.bool))
    with pytest.raises(ValueError, match="static cache"):
        model.generate(ids, max_new_tokens=2, cache_implementation="static")
