"""Every PEFT method and every head, from a base that has no head."""

import copy

import peft
import pytest
import torch
from peft import LoraConfig, PeftModel, PeftType, get_peft_model
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from torch.testing import assert_close

from modeling_gpt1 import (
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
)
from modeling_gpt1.support.files import write_json

from ..tiny import DELIM, EXTRACT, START, make, pad, read_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HEADS = {
    "language": (GPT1ForCausalLM, "CAUSAL_LM", {}),
    "classification": (GPT1ForSequenceClassification, "SEQ_CLS", {}),
    "similarity": (GPT1ForSequenceClassification, "SEQ_CLS", {"symmetric": True}),
    "choice": (GPT1ForMultipleChoice, "SEQ_CLS", {}),
    "tokens": (GPT1ForTokenClassification, "TOKEN_CLS", {}),
    "spans": (GPT1ForQuestionAnswering, "QUESTION_ANS", {}),
}
PROMPT = {"num_virtual_tokens": 3}
# What a method needs beyond its defaults, mostly to fit a tiny model.
SETTINGS = {
    "PROMPT_TUNING": PROMPT,
    "P_TUNING": PROMPT | {"encoder_hidden_size": 8},
    "PREFIX_TUNING": PROMPT,
    "CARTRIDGE": PROMPT,
    "MULTITASK_PROMPT_TUNING": PROMPT | {"num_tasks": 2},
    "ADALORA": {"total_step": 10},
    "ADAMSS": {"r": 8, "num_subspaces": 2},
    "BEFT": {"target_modules": ["qkv_proj"]},
    "C3A": {"block_size": 4},
    "FOURIERFT": {"n_frequency": 20},
    "FROD": {"progressbar": False},
    "LORA": {"trainable_token_indices": [START, EXTRACT]},
    "MISS": {"r": 4},
    "OFT": {"oft_block_size": 4},
    "POLY": {"n_tasks": 2},
    "PSOFT": {"r": 4},
    "RANDLORA": {"r": 4},
    "ROAD": {"group_size": 4},
    "SHIRA": {"r": 2},
    "VBLORA": {"vector_length": 4, "num_vectors": 8},
    "WAVEFT": {"n_frequency": 20},
}
# The first is written against the attention of three named models. The others have tests of their own.
METHODS = [kind.value for kind in PeftType if kind not in ("ADAPTION_PROMPT", "XLORA", "CPT", "TRAINABLE_TOKENS")]
# LoRA and each way of changing a head's inputs run on every head.
EVERY_HEAD_METHODS = [
    "LORA",
    "PROMPT_TUNING",
    "PREFIX_TUNING",
    "MULTITASK_PROMPT_TUNING",
    "POLY",
    "SHADOW",
]
# Any other runs on the multiple-choice head, which packs, has a layer of its own, and uses the output layer.
CASES = [(method, head) for method in METHODS for head in HEADS if method in EVERY_HEAD_METHODS or head == "choice"]
CASES += [("P_TUNING", "language"), ("CARTRIDGE", "language"), ("IA3", "language")]
# PEFT passes no task_ids to any model's span finder, and Shadow reads one row for each example.
REFUSED = [("MULTITASK_PROMPT_TUNING", "spans"), ("SHADOW", "similarity"), ("SHADOW", "choice")]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("headless")
    make(GPT1ForCausalLM).save_pretrained(folder)
    return lambda head, **more: HEADS[head][0].from_pretrained(folder, **HEADS[head][2], **more)


def inputs(head, prompt=0, flat=False):
    batch = pad([[START, 3, 4, DELIM, *answer, EXTRACT] for answer in ([5], [6, 7, 8], [9, 9], [])])
    if head == "choice" and flat:
        return batch | {"num_choices": 2, "labels": torch.tensor([1, 0])}
    if head == "choice":
        return {name: x.view(2, 2, -1) for name, x in batch.items()} | {"labels": torch.tensor([1, 0])}
    if head == "spans":
        return batch | dict.fromkeys(("start_positions", "end_positions"), torch.tensor([1, 2, 1, 2]) + prompt)
    if head == "tokens":
        return batch | {"labels": F.pad(batch["input_ids"] % 2, (prompt, 0), value=-100)}
    return batch | {"labels": batch["input_ids"] if head == "language" else torch.tensor([1, 0, 0, 1])}


def train(model, batch):
    """Return the names of the parameters that moved."""
    before = {name: x.clone() for name, x in model.named_parameters()}
    optimizer = torch.optim.Adam([x for x in model.train().parameters() if x.requires_grad], lr=0.003)
    for _ in range(3):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    return {name for name, x in model.named_parameters() if not torch.equal(x, before[name])}


def logits(model, batch):
    output = model(**{name: x for name, x in batch.items() if not name.endswith(("labels", "_positions"))})
    return output["logits" if "logits" in output else "start_logits"]


def is_head(name):
    return "classifier" in name or "qa_outputs" in name


@pytest.mark.cpu
@pytest.mark.parametrize(("method", "head"), CASES)
def test_a_method_trains_saves_reloads_and_merges(method, head, load, tmp_path):
    torch.manual_seed(0)
    config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method](task_type=HEADS[head][1], **SETTINGS.get(method, {}))
    adds_tokens = config.is_prompt_learning and method not in ("PREFIX_TUNING", "CARTRIDGE")
    prompt = PROMPT["num_virtual_tokens"] if adds_tokens else 0
    batch = inputs(head, prompt, flat=config.is_prompt_learning or method == "POLY")
    if method in ("POLY", "MULTITASK_PROMPT_TUNING"):
        batch["task_ids"] = torch.tensor([0, 0, 1, 1])
    if (method, head) == ("POLY", "similarity"):  # Each of a pair's two orders needs its task.
        batch["task_ids"] = batch["task_ids"].repeat_interleave(2)
    model = get_peft_model(load(head), config)
    if (method, head) in REFUSED:
        with pytest.raises(ValueError, match=r"task_ids|Shadow state"):
            model(**batch)
        return
    moved = train(model, batch)
    assert any(map(is_head, moved)) == (head != "language")
    assert not all(map(is_head, moved))

    expected = logits(model, batch)
    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(load(head), tmp_path / "adapter")
    assert_close(logits(reloaded, batch), expected, atol=1e-4, rtol=1e-4)
    if not config.is_prompt_learning and method not in ("POLY", "LILY", "SHADOW"):  # these cannot merge
        merged = reloaded.merge_and_unload()
        if method != "LN_TUNING":  # PEFT leaves any model's head wrapped
            merged.save_pretrained(tmp_path / "merged")
            merged = HEADS[head][0].from_pretrained(tmp_path / "merged")
        assert_close(logits(merged, batch), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("head", HEADS)
def test_several_adapters_each_keep_their_own_head(head, load, tmp_path):
    layers = ".*_proj" if head in ("tokens", "spans") else "all-linear"  # PEFT counts any model's such head among them
    config, batch, expected = LoraConfig(task_type=HEADS[head][1], target_modules=layers), inputs(head), {}
    model = get_peft_model(load(head), copy.deepcopy(config), "first")
    model.add_adapter("second", config)
    for name in ("first", "second"):
        model.set_adapter(name)
        assert all(name in moved for moved in train(model, batch))
        expected[name] = logits(model, batch)
    model.save_pretrained(tmp_path)
    reloaded = PeftModel.from_pretrained(load(head), tmp_path / "first", "first")
    reloaded.load_adapter(tmp_path / "second", "second")
    for name, values in expected.items():
        reloaded.set_adapter(name)
        assert_close(logits(reloaded.eval(), batch), values)


@pytest.mark.parametrize("head", ["language", "classification"])
def test_a_batch_may_mix_adapters(head, load):
    config = LoraConfig(task_type=HEADS[head][1], init_lora_weights=False)
    model, batch = get_peft_model(load(head), config, "first"), inputs(head)
    model.add_adapter("second", config)
    mixed = logits(model.eval(), batch | {"adapter_names": ["first", "second"] * 2})
    for offset, name in enumerate(("first", "second")):
        model.set_adapter(name)
        assert_close(mixed[offset::2], logits(model, batch)[offset::2])


@pytest.mark.parametrize("head", ["language", "classification"])
def test_x_lora_trains_its_mixture(head, load, tmp_path):
    for name in "01":
        get_peft_model(load(head), LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path / name)
    adapters = {name: str(tmp_path / name) for name in "01"}
    config = peft.XLoraConfig(task_type=HEADS[head][1], hidden_size=16, xlora_size=8, adapters=adapters)
    assert any("xlora" in name for name in train(get_peft_model(load(head, use_cache=False), config), inputs(head)))


def test_trainable_tokens_alone_reach_the_tied_output_layer(load):
    model = get_peft_model(load("language"), peft.TrainableTokensConfig(token_indices=[START, EXTRACT]))
    assert train(model, inputs("language") | {"skip_logits": True})
    expected = logits(model, inputs("language"))
    assert_close(logits(model.merge_and_unload(), inputs("language")), expected)


def test_context_aware_prompt_tuning_trains(load):
    config = peft.CPTConfig(task_type="CAUSAL_LM", cpt_token_ids=[1, 2, 3], cpt_tokens_type_mask=[1, 2, 3])
    assert train(get_peft_model(load("language"), config), inputs("language"))


@pytest.mark.parametrize("config", [peft.PrefixTuningConfig, peft.PromptTuningConfig])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_learnt_prompt_generates_what_its_logits_say(config, side, load):
    model = get_peft_model(load("language"), config(task_type="CAUSAL_LM", **PROMPT)).eval()
    prompts = [[3, 4], [5, 6, 7, 8]]
    output = model.generate(**pad(prompts, side), max_new_tokens=4, eos_token_id=None)
    for ids, new in zip(prompts, output[:, -4:].tolist(), strict=True):
        assert model(**pad([ids + new])).logits[0, -5:-1].argmax(-1).tolist() == new


def test_a_learnt_prompt_keeps_a_pair_symmetric(load):
    model = get_peft_model(load("similarity"), peft.PromptTuningConfig(task_type="SEQ_CLS", **PROMPT)).eval()
    first, second = model(**pad([[START, 1, 2, DELIM, 3, EXTRACT], [START, 3, DELIM, 1, 2, EXTRACT]])).logits
    assert_close(first, second)


def save_as_format_1(model, folder):
    model.save_pretrained(folder)
    tensors, config = load_file(folder / "adapter_model.safetensors"), read_json(folder / "adapter_config.json")
    renamed = {name.replace(".classifier", ".choice_classifier"): x.clone() for name, x in tensors.items()}
    save_file(renamed, folder / "adapter_model.safetensors")
    old_config = dict(config)
    for setting in ("target_modules", "modules_to_save"):
        if config[setting]:
            old_config[setting] = [name.replace("classifier", "choice_classifier") for name in config[setting]]
    write_json(folder / "adapter_config.json", old_config)
    return config


@pytest.mark.parametrize("task_type", [None, "SEQ_CLS"])
def test_format_1s_adapter_with_a_saved_head_opens(task_type, load, tmp_path):
    batch = inputs("choice")
    model = get_peft_model(load("choice"), LoraConfig(task_type=task_type, modules_to_save=["classifier"]))
    assert any(map(is_head, train(model, batch)))
    save_as_format_1(model, tmp_path)
    base = load("choice")
    before = logits(base, batch)
    reloaded = PeftModel.from_pretrained(base, tmp_path)
    assert_close(logits(reloaded, batch), logits(model, batch))
    with reloaded.disable_adapter():
        assert_close(logits(reloaded, batch), before)


def test_format_1s_adapter_on_the_head_is_refused_until_its_config_is_edited(tmp_path):
    model = get_peft_model(
        make(GPT1ForMultipleChoice), LoraConfig(target_modules="all-linear", init_lora_weights=False)
    )
    edited = save_as_format_1(model, tmp_path)
    with pytest.raises(ValueError, match="now classifier"):
        PeftModel.from_pretrained(make(GPT1ForMultipleChoice), tmp_path)
    write_json(tmp_path / "adapter_config.json", edited)
    reloaded = PeftModel.from_pretrained(make(GPT1ForMultipleChoice), tmp_path)
    assert_close(logits(reloaded, inputs("choice")), logits(model, inputs("choice")))


def test_the_chunked_loss_does_not_bypass_an_adapter_on_the_output_layer(load):
    model = get_peft_model(load("language"), LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    batch = inputs("language")
    loss = model(**batch, skip_logits=True).loss
    assert_close(loss, model(**batch).loss)
    with model.disable_adapter():
        assert not torch.isclose(loss, model(**batch, skip_logits=True).loss)
