"""What `gpt1 app` decides before it needs Gradio."""

import importlib.util

import pytest

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForSequenceClassification, GPT1ForTokenClassification
from modeling_gpt1.page.served_model import ServedModel


def test_a_folder_or_a_loaded_model_gets_the_page_of_its_kind(base, classifier, language_model):
    assert ServedModel.load(base).head is None
    assert ServedModel.load(language_model).head is None
    assert ServedModel.load(classifier).head.names == ("cat", "other")
    assert ServedModel.load(GPT1ForSequenceClassification.from_pretrained(classifier)).head


@pytest.mark.parametrize(
    ("model_class", "task_type"), [(GPT1ForCausalLM, "CAUSAL_LM"), (GPT1ForSequenceClassification, "SEQ_CLS")]
)
def test_an_adapter_gets_the_page_of_its_task(base, tmp_path, model_class, task_type):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type=task_type, target_modules="all-linear")
    peft.get_peft_model(model_class.from_pretrained(base), config).save_pretrained(tmp_path)
    assert bool(ServedModel.load(tmp_path).head) == (task_type == "SEQ_CLS")


def test_what_the_page_cannot_do_is_refused(base, classifier, tmp_path):
    GPT1ForTokenClassification.from_pretrained(base).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="cannot show"):
        ServedModel.load(tmp_path)
    with pytest.raises(ValueError, match="--transform does not apply"):
        ServedModel.load(base, "entailment")
    with pytest.raises(ValueError, match="not for similarity"):
        ServedModel.load(classifier, "similarity")


def test_without_gradio_the_command_names_the_extra(classifier, gpt1, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "gradio" else find_spec(name))
    assert 'the extra "app"' in gpt1("app", model=classifier, fails=True)
