"""What transformers expects of every model, for each of our classes."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from modeling_gpt1 import (
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
    GPT1Model,
)

from ..tiny import VOCAB, inputs, make

pytestmark = pytest.mark.twins
TIED = [GPT1ForCausalLM, GPT1ForSequenceClassification, GPT1ForMultipleChoice]
WITH_LOSS = [*TIED, GPT1ForTokenClassification, GPT1ForQuestionAnswering]
every_tied = pytest.mark.parametrize("model_class", TIED)
every_class = pytest.mark.parametrize("model_class", [GPT1Model, *WITH_LOSS])
every_loss = pytest.mark.parametrize("model_class", WITH_LOSS)


@every_class
@pytest.mark.parametrize("shard", ["1GB", "8KB"])
def test_saving_and_loading_changes_no_tensor(model_class, shard, tmp_path):
    model = make(model_class)
    model.save_pretrained(tmp_path, max_shard_size=shard)
    loaded, report = model_class.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert model_class not in TIED or loaded.lm_head.weight is loaded.model.embed_tokens.weight


@every_class
@pytest.mark.parametrize("source", [GPT1Model, *WITH_LOSS])
def test_each_class_loads_the_backbone_of_any_other(model_class, source, tmp_path):
    model = make(source)
    model.save_pretrained(tmp_path)
    loaded, report = model_class.from_pretrained(tmp_path, output_loading_info=True)
    own_head = {name for name in loaded.state_dict() if name.startswith(("classifier", "qa_outputs"))}
    assert set(report["missing_keys"]) == (set() if source is model_class else own_head)
    assert_close(loaded.base_model.state_dict(), model.base_model.state_dict(), atol=0, rtol=0)
    assert all(value.isfinite().all() for value in loaded.parameters())


@every_class
def test_tuples_embeddings_and_eager_attention_give_the_same_output(model_class):
    model, batch = make(model_class), inputs(model_class)
    expected = model(**batch)[0]
    assert_close(model(**batch, return_dict=False)[0], expected)
    embeds = model.get_input_embeddings()(batch["input_ids"])
    assert_close(model(inputs_embeds=embeds, attention_mask=batch["attention_mask"])[0], expected)
    model.set_attn_implementation("eager")
    assert_close(model(**batch)[0], expected)


@every_class
def test_a_model_survives_copying_and_pickling(model_class):
    model, batch = make(model_class), inputs(model_class)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(twin(**batch)[0], model(**batch)[0])


@every_tied
@pytest.mark.parametrize("size", [VOCAB + 7, VOCAB + 30])
def test_resizing_keeps_the_rows_and_the_tie(model_class, size):
    model = make(model_class)
    before = model.get_input_embeddings().weight.clone()
    model.resize_token_embeddings(size)
    assert model.config.vocab_size == size == len(model.lm_head.weight)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert_close(model.lm_head.weight[:VOCAB], before)
    assert model.train()(**inputs(model_class, labelled=True)).loss.isfinite()


@every_tied
def test_embeddings_can_be_untied(model_class, tmp_path):
    make(model_class, tie_word_embeddings=False).save_pretrained(tmp_path)
    model = model_class.from_pretrained(tmp_path)
    assert not torch.equal(model.lm_head.weight, model.get_input_embeddings().weight)


@every_loss
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient_even_with_dropout(model_class, reentrant):
    gradients = []
    for checkpointing in (False, True):
        model = make(model_class, attention_dropout=0.2, residual_dropout=0.2).train()
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**inputs(model_class, labelled=True)).loss.backward()
        gradients.append({name: value.grad for name, value in model.named_parameters()})
    assert all(value is not None for value in gradients[0].values())
    assert_close(*gradients)


@every_loss
@pytest.mark.parametrize("precision", ["autocast", torch.bfloat16, torch.float64])
def test_other_precisions_train_and_stay_close(model_class, precision):
    model, batch = make(model_class, attention_dropout=1e-4).train(), inputs(model_class, labelled=True)
    expected = model(**batch).loss.item()
    with torch.autocast("cpu", enabled=precision == "autocast"):
        loss = (model if precision == "autocast" else model.to(precision))(**batch).loss
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=0.05)
    assert all(value.grad.isfinite().all() for value in model.parameters())


@pytest.mark.parametrize("source", [GPT1ForCausalLM, GPT1ForTokenClassification])
def test_a_head_saved_by_hand_keeps_its_weights_whatever_it_started_from(source, tmp_path):
    make(source).save_pretrained(tmp_path / "start")
    model = GPT1ForSequenceClassification.from_pretrained(tmp_path / "start")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_close(GPT1ForSequenceClassification.from_pretrained(tmp_path).state_dict(), model.state_dict())


@every_tied
def test_ids_may_be_int32_and_the_config_may_lack_special_tokens(model_class):
    model, batch = make(model_class, add_task_tokens=False).train(), inputs(model_class, labelled=True)
    expected = model(**batch).loss
    model.config.add_task_tokens = True
    model.config.bos_token_id = model.config.eos_token_id = None
    assert_close(model(**batch | {"input_ids": batch["input_ids"].int()}).loss, expected)


@pytest.mark.cpu
@every_loss
def test_without_packing_a_training_step_is_one_graph(model_class):
    model = make(model_class, packing=False, num_hidden_layers=1).train()
    batch = inputs(model_class, labelled=True)
    model.config.problem_type = "single_label_classification"
    batch["attention_mask"].fill_(1)  # the states at padding are arbitrary, and these labels count them
    torch.compiler.reset()
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(**batch).loss, model(**batch).loss)
