"""The 2018 weights, against transformers' own GPT-1."""

import pytest
import torch
from torch.testing import assert_close
from transformers import OpenAIGPTLMHeadModel, pipeline

from modeling_gpt1 import (
    RELEASED_MODEL,
    GPT1ForCausalLM,
    GPT1ForMultipleChoice,
    GPT1ForQuestionAnswering,
    GPT1ForSequenceClassification,
    GPT1ForTokenClassification,
    GPT1Model,
    GPT1Tokenizer,
)

pytestmark = pytest.mark.released
TEXTS = ["The cat sat", "She didn't know where he had gone, and nobody would tell her."]


@pytest.fixture(scope="module")
def ours():
    return GPT1ForCausalLM.from_pretrained(RELEASED_MODEL).requires_grad_(False)


@pytest.fixture(scope="module")
def stock():
    return OpenAIGPTLMHeadModel.from_pretrained(RELEASED_MODEL).requires_grad_(False)


@pytest.fixture(scope="module")
def tokenizer():
    return GPT1Tokenizer.from_pretrained(RELEASED_MODEL)


@pytest.mark.parametrize("side", ["left", "right"])
def test_logits_equal_stocks(ours, stock, tokenizer, side):
    batch = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    for logits, ids, real in zip(ours(**batch).logits, batch.input_ids, batch.attention_mask.bool(), strict=True):
        assert_close(logits[real, :40478], stock(ids[real][None]).logits[0], atol=1e-3, rtol=0)
        assert logits[real].softmax(-1)[:, 40478:].max() < 1e-5


def test_greedy_generation_equals_stocks(ours, stock, tokenizer):
    prompt = tokenizer(TEXTS[1], return_tensors="pt")
    assert ours.generate(**prompt, max_new_tokens=8).tolist() == stock.generate(**prompt, max_new_tokens=8).tolist()


@pytest.mark.parametrize(
    ("model_class", "new"),
    [
        (GPT1Model, set()),
        (GPT1ForCausalLM, set()),
        (GPT1ForSequenceClassification, {"classifier.weight", "classifier.bias"}),
        (GPT1ForMultipleChoice, {"classifier.weight", "classifier.bias"}),
        (GPT1ForTokenClassification, {"classifier.weight", "classifier.bias"}),
        (GPT1ForQuestionAnswering, {"qa_outputs.weight", "qa_outputs.bias"}),
    ],
)
def test_each_class_loads_them_and_only_a_classifier_is_new(model_class, new, ours, tokenizer):
    model, report = model_class.from_pretrained(RELEASED_MODEL, output_loading_info=True)
    assert set(report.pop("missing_keys")) == new
    assert not any(report.values())
    assert len(tokenizer) == model.config.vocab_size == 40482
    assert torch.equal(model.get_input_embeddings().weight, ours.lm_head.weight)


def test_generation_needs_no_prompt_and_never_fails_at_the_end_of_the_context(ours, tokenizer):
    assert tokenizer.decode(ours.generate(max_new_tokens=5)[0], skip_special_tokens=True).strip()
    prompt = "She opened the door. " * 101
    (result,) = pipeline("text-generation", ours, tokenizer=tokenizer)(prompt, return_tensors=True)
    assert len(result["generated_token_ids"]) == 512
