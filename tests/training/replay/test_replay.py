"""Replay through the real Trainer. Each test runs on a stand-in for CUDA graphs, and many on a real GPU too."""

import logging

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import TrainerCallback

import modeling_gpt1 as gpt1
from modeling_gpt1 import GPT1Config, GPT1ForMultipleChoice
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer
from modeling_gpt1.training.replay import cuda, planning

from ...tiny import EXTRACT, NO_DROPOUT, START, assert_same_weights, needs, read_json, tickets
from .heads import HEADS, build, collate, examples
from .stand_ins import Graph, replay_on_the_cpu

DROPOUT = dict.fromkeys(NO_DROPOUT, 0.1)
WITHOUT_GRAPHS = "without CUDA graphs"


@pytest.fixture(autouse=True)
def _full_log(caplog):
    caplog.set_level(logging.INFO, "modeling_gpt1")


@pytest.fixture
def card(monkeypatch):
    return replay_on_the_cpu(monkeypatch)


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.cpu), pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("card")
    return request.param


class Recording(TrainerCallback):
    """Keeps each update's gradient, after clipping."""

    def __init__(self):
        self.gradients = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.gradients.append({name: x.grad.clone() for name, x in model.named_parameters() if x.grad is not None})


@pytest.fixture
def train(tmp_path):
    """Trains for six updates of SGD, which does not magnify rounding errors as Adam does."""

    def run(model, rows, device="cpu", trainer_class=GPT1Trainer, options=None, resume=None, **settings):
        defaults = {
            "use_cpu": device == "cpu",
            "bf16": False,
            "tf32": False if device == "cuda" else None,
            "optim": "sgd",
            "learning_rate": 0.02,
            "max_steps": 6,
            "per_device_train_batch_size": 3,
            "logging_steps": 1,
            "eval_strategy": "no",
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        args = FinetuningArguments(tmp_path, **defaults | settings)
        trainer = trainer_class(model, args, collate, rows, **options or {})
        trainer.recording = Recording()
        trainer.add_callback(trainer.recording)
        trainer.train(resume_from_checkpoint=resume)
        return trainer

    return run


def course(trainer):
    """Return each update's loss, gradient norm and gradient, and the final weights."""
    logs = [(entry["loss"], entry["grad_norm"]) for entry in trainer.state.log_history if "loss" in entry]
    return logs, trainer.recording.gradients, trainer.model.state_dict(), trainer.state.total_flos


def assert_same_course(first, second, tolerance=1e-4):
    assert_close(course(first), course(second), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("head", HEADS)
def test_replay_has_the_losses_and_gradients_of_the_ordinary_step(head, device, train):
    rows = examples(head, 18, longest_text=6)
    replayed = train(build(head), rows, device)
    ordinary = train(build(head), rows, device, cuda_graphs=False)
    assert (replayed.replayed_steps, ordinary.replayed_steps) == (5, 0)
    assert_same_course(replayed, ordinary)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_gradients_accumulate_over_several_shapes_and_a_short_last_update(smoothing, device, train):
    rows = examples("choices", 14)  # An epoch has updates of three micro-batches and of two, the last of two rows.
    settings = {"gradient_accumulation_steps": 3, "label_smoothing_factor": smoothing}
    replayed = train(build("choices"), rows, device, **settings)
    assert replayed.replayed_steps >= 9
    assert_same_course(replayed, train(build("choices"), rows, device, cuda_graphs=False, **settings))


def test_large_batches_take_the_ordinary_step_between_replayed_ones(device, train, monkeypatch):
    monkeypatch.setattr(planning, "MAX_REPLAYED_TOKENS", 128)
    rows = examples("classes", 36, longest_text=30)
    rows[::4] = [{"input_ids": [START, *[1] * 60, EXTRACT], "labels": 0}] * 9
    replayed = train(build("classes"), rows, device, gradient_accumulation_steps=2)
    assert 2 < replayed.replayed_steps < 10
    assert_same_course(
        replayed, train(build("classes"), rows, device, gradient_accumulation_steps=2, cuda_graphs=False)
    )


def test_a_batch_of_over_3072_tokens_is_replayed(device, train):
    """From there on, CUDA has another algorithm for the embeddings' gradient."""
    rows = examples("classes", 110, longest_text=30)
    assert sum(len(row["input_ids"]) for row in rows) > 3072
    settings = {"per_device_train_batch_size": len(rows), "max_steps": 3}
    replayed = train(build("classes", num_hidden_layers=1), rows, device, **settings)
    assert replayed.replayed_steps == 2
    assert_same_course(
        replayed, train(build("classes", num_hidden_layers=1), rows, device, cuda_graphs=False, **settings)
    )


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2))


def with_frozen_backbone(model):
    model.model.requires_grad_(False)
    return model


@pytest.mark.parametrize("prepare", [pytest.param(with_lora, marks=needs("peft")), with_frozen_backbone])
def test_only_the_parameters_that_the_loss_reaches_get_gradients(prepare, device, train):
    rows = examples("classes", 18)
    settings = {"lm_loss_weight": 0, "tie_word_embeddings": False}
    replayed = train(prepare(build("classes", **settings)), rows, device)
    assert replayed.replayed_steps == 5
    assert_same_course(replayed, train(prepare(build("classes", **settings)), rows, device, cuda_graphs=False))


def test_bf16_with_dropout_passes_the_check_and_equals_the_eager_step(device, train, monkeypatch):
    rows = examples("choices", 18, longest_text=6)
    replayed = train(build("choices", **DROPOUT), rows, device, bf16=True)
    monkeypatch.setattr(cuda, "is_short_of_memory", lambda: True)
    eager = train(build("choices", **DROPOUT), rows, device, bf16=True)
    assert (replayed.replayed_steps, eager.replayed_steps) == (5, 0)
    assert_same_course(replayed, eager, tolerance=0 if device == "cpu" else 0.02)


@pytest.mark.gpu
def test_the_papers_model_passes_the_check_in_the_default_precision(train, caplog):
    model = GPT1ForMultipleChoice(GPT1Config(add_task_tokens=False))
    rows = examples("choices", 32, longest_text=30)
    trainer = train(
        model,
        rows,
        "cuda",
        bf16=None,
        optim="adamw_torch_fused",
        learning_rate=1e-5,
        per_device_train_batch_size=32,
        max_steps=20,
    )
    assert trainer.replayed_steps >= 10
    assert WITHOUT_GRAPHS not in caplog.text


def test_a_graph_follows_the_gradient_scaler_through_overflows(device, train):
    class WithScaler(GPT1Trainer):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.accelerator.scaler = torch.amp.GradScaler(device, init_scale=2.0**26, backoff_factor=2.0**-9)
            if device == "cpu":  # Here Accelerate would give fp16 neither autocast nor a scaler.
                self.accelerator.native_amp = True
                self.accelerator.state._mixed_precision = "fp16"

    rows = examples("classes", 18)
    settings = {"trainer_class": WithScaler, "fp16": device == "cuda"}
    replayed = train(build("classes"), rows, device, **settings)
    ordinary = train(build("classes"), rows, device, cuda_graphs=False, **settings)
    assert replayed.accelerator.scaler.get_scale() == 2.0**8
    assert replayed.replayed_steps == 4  # The second batch overflows, so the third checks the graph.
    assert_close(replayed.model.state_dict(), ordinary.model.state_dict(), atol=1e-3, rtol=0)


def test_a_resumed_run_ends_with_the_same_weights(device, train, tmp_path):
    rows = examples("choices", 14)
    settings = {"optim": "adamw_torch", "learning_rate": 1e-3, "adam_epsilon": 1e-4, "gradient_accumulation_steps": 2}
    whole = train(
        build("choices", **DROPOUT), rows, device, max_steps=8, save_strategy="steps", save_steps=4, **settings
    )
    checkpoint = str(tmp_path / "checkpoint-4")
    resumed = train(build("choices", **DROPOUT), rows, device, max_steps=8, resume=checkpoint, **settings)
    assert 0 < resumed.replayed_steps < whole.replayed_steps
    tolerance = 0 if device == "cpu" else 1e-5  # Some of CUDA's kernels add in a varying order.
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=tolerance, rtol=0)


@needs()
@pytest.mark.parametrize("several_labels", [False, True])
def test_the_plain_call_replays_with_its_class_weights(several_labels, device, base, tmp_path, monkeypatch):
    rows = tickets(30)
    if several_labels:
        rows = [{"text": row["text"], "label": [row["label"], *["the"] * ("the" in row["text"])]} for row in rows]
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))

    def task_losses(name, **flags):
        exact = {
            "bf16": False,
            "tf32": False if device == "cuda" else None,
            "use_cpu": device == "cpu",
            "adam_epsilon": 1e-4,
        }
        gpt1.finetune(rows, tmp_path / name, model=base, max_steps=8, logging_steps=2, **exact, **flags)
        history = read_json(tmp_path / name / "trainer_state.json")["log_history"]
        return [entry["task_loss"] for entry in history if "task_loss" in entry]

    ordinary = task_losses("ordinary", cuda_graphs=False)
    assert not replays
    assert task_losses("replayed") == pytest.approx(ordinary, rel=1e-3)
    assert len(replays) > 4
    assert_same_weights(tmp_path / "replayed", tmp_path / "ordinary", atol=1e-3)


# Falling back


def adds_no_gradients(card, patch):
    replay = Graph.replay

    def without_accumulating(graph):
        graph.operations = [op for op in graph.operations if op[0] is not torch.ops.aten.add_.Tensor]
        replay(graph)

    patch.setattr(Graph, "replay", without_accumulating)


def reads_other_labels(card, patch):
    replay = Graph.replay

    def with_other_labels(graph):
        for func, args, *_ in graph.operations:
            if func is torch.ops.aten.nll_loss_forward.default:
                args[1].data.fill_(2)
        replay(graph)

    patch.setattr(Graph, "replay", with_other_labels)


def repeats_its_dropout(card, patch):
    replay = Graph.replay

    def without_advancing_the_generator(graph):
        with torch.random.fork_rng(devices=[]):
            replay(graph)

    patch.setattr(Graph, "replay", without_advancing_the_generator)


def breaks_the_second_recording(card, patch):
    card.recordings_until_one_breaks = 1


def fills_the_memory(card, patch):
    card.free_memory = 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (adds_no_gradients, "gradient differs"),
        (reads_other_labels, "loss differs"),
        (repeats_its_dropout, "other random numbers"),
        (breaks_the_second_recording, "error during capture"),
        (fills_the_memory, "too little of the GPU's memory"),
    ],
)
@pytest.mark.cpu
def test_a_bad_graph_is_dropped_and_nothing_is_lost(fault, message, card, train, monkeypatch, caplog):
    rows = examples("classes", 11)
    settings = {"gradient_accumulation_steps": 2, "max_steps": 5}
    healthy = train(build("classes", **DROPOUT), rows, **settings)
    assert WITHOUT_GRAPHS not in caplog.text

    card.graphs.clear()
    fault(card, monkeypatch)
    faulty = train(build("classes", **DROPOUT), rows, **settings)
    assert caplog.text.count(WITHOUT_GRAPHS) == 1
    assert message in caplog.text
    assert faulty.replayed_steps < healthy.replayed_steps
    assert_same_course(faulty, healthy, tolerance=0)


def test_a_step_that_waits_for_the_gpu_is_never_recorded(device, train, caplog):
    def model_that_waits():
        model = build("classes", **DROPOUT)
        model.loss_function = lambda labels, logits, config: F.cross_entropy(logits, labels) * labels.max().item()
        return model

    rows = examples("classes", 18)
    fallen_back = train(model_that_waits(), rows, device)
    assert "synchronizing" in caplog.text
    ordinary = train(model_that_waits(), rows, device, cuda_graphs=False)
    assert_same_course(fallen_back, ordinary, tolerance=0 if device == "cpu" else 1e-4)


@pytest.mark.gpu
def test_training_survives_a_recording_that_cuda_has_broken(train, caplog, monkeypatch):
    rows = examples("classes", 18)
    healthy = train(build("classes", **DROPOUT), rows, "cuda")
    record = cuda.Recorder.record
    monkeypatch.setattr(cuda.Recorder, "record", lambda self, work: record(self, lambda: work()["loss"].item()))
    assert_same_course(train(build("classes", **DROPOUT), rows, "cuda"), healthy)
    assert WITHOUT_GRAPHS in caplog.text
    torch.cuda.empty_cache()


@pytest.mark.cpu
def test_a_broken_recording_gives_its_memory_back(card, train, monkeypatch):
    calls = []
    for name in ("_cuda_endAllocateToPool", "_cuda_releasePool"):
        monkeypatch.setattr(torch._C, name, lambda device, pool, name=name: calls.append(name), raising=False)
    card.recordings_until_one_breaks = 0
    train(build("classes"), examples("classes", 18))
    assert calls == ["_cuda_endAllocateToPool", "_cuda_releasePool"]


def test_an_output_that_is_kept_from_before_training_is_named(device, train, caplog):
    model = build("classes").to(device)
    rows = examples("classes", 18)
    kept = model(**{name: x.to(device) for name, x in collate(rows[:2]).items()})
    assert train(model, rows, device).replayed_steps == 0
    assert "an earlier output of the model is still kept" in caplog.text
    del kept
    assert train(model, rows, device).replayed_steps > 0


class OwnLoss(GPT1Trainer):
    def compute_loss(self, model, inputs, *args, **kwargs):
        return super().compute_loss(model, inputs, *args, **kwargs) / inputs["input_ids"].shape[1]


class Streamed(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(examples("classes", 9))


def hooked():
    model = build("classes")
    model.classifier.register_forward_hook(lambda *_: None)
    return model


def with_own_classifier():
    model = build("classes")
    model.classifier = torch.nn.Sequential(torch.nn.BatchNorm1d(16), model.classifier)
    return model


@pytest.mark.parametrize(
    ("obstacle", "make_model", "settings"),
    [
        ("classifier has a hook", hooked, {}),
        ("classifier runs code of its own", with_own_classifier, {}),
        ("embed_tokens has a hook", None, {"neftune_noise_alpha": 5}),
        ("checkpointing is on", None, {"gradient_checkpointing": True}),
        ("an LSTM", lambda: build("classes", lstm_size=8), {}),
        ("rules out packing", lambda: build("classes", packing=False), {}),
        ("its own compute_loss", None, {"trainer_class": OwnLoss}),
        ("compute_loss_func", None, {"options": {"compute_loss_func": lambda out, *_, **__: out.logits.sum()}}),
        ("streamed", None, {"rows": Streamed()}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*checkpointing.*deprecated")
@pytest.mark.cpu
def test_what_cannot_be_recorded_takes_the_ordinary_step(obstacle, make_model, settings, card, train, caplog):
    model = make_model() if make_model else build("classes")
    trainer = train(model, **{"rows": examples("classes", 9), "max_steps": 3} | settings)
    assert trainer.state.global_step == 3
    assert not card.graphs
    assert obstacle in caplog.text


@pytest.mark.cpu
def test_asking_for_graphs_that_cannot_be_had_is_refused(card, tmp_path):
    args = FinetuningArguments(tmp_path, use_cpu=True, eval_strategy="no")
    args.cuda_graphs = True
    with pytest.raises(ValueError, match="--cuda_graphs cannot be used, because classifier has a hook"):
        GPT1Trainer(hooked(), args, collate, examples("classes", 3)).train()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.config, "lm_loss_weight", 2.0),
        lambda model: setattr(model.config, "embedding_dropout", 1.0),
        lambda model: model.model.layers[0].requires_grad_(False),
        lambda model: setattr(model.classifier.weight, "data", model.classifier.weight.data * 2),
        lambda model: model.classifier.register_forward_hook(lambda module, args, output: output * 2),
    ],
    ids=["loss weight", "dropout", "freezing", "new memory", "hook"],
)
@pytest.mark.cpu
def test_a_callbacks_change_of_the_model_takes_effect(change, card, train):
    class Changing(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            if state.global_step == 3:
                change(model)

    rows = examples("classes", 18)
    settings = {"options": {"callbacks": [Changing()]}, "max_steps": 4}
    replayed = train(build("classes"), rows, **settings)
    assert replayed.replayed_steps == 2
    assert_same_course(replayed, train(build("classes"), rows, cuda_graphs=False, **settings))
