"""Adapters that a user trained and saved with PEFT alone."""

import json

import pytest
from peft import LoraConfig, PromptTuningConfig, get_peft_model

from modeling_gpt1 import GPT1ForMultipleChoice, GPT1ForSequenceClassification, generate, predict

from ..tiny import read_json, sentences

TEXTS = sentences(4)


@pytest.mark.parametrize(
    "method",
    [
        LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
        PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
    ],
    ids=["lora", "prompt"],
)
def test_an_adapter_predicts_from_its_folder_or_loaded(method, base, framing, tmp_path):
    model = get_peft_model(GPT1ForSequenceClassification.from_pretrained(base, num_labels=3), method).eval()
    model.save_pretrained(tmp_path)
    expected = [model(**framing(text, return_tensors="pt")).logits.softmax(-1)[0, 2].item() for text in TEXTS]
    for source in (tmp_path, (model, framing)):
        # The last text fills the context, of which a prompt takes a part.
        probabilities = predict(source, [*TEXTS, "a <extract> cat", "dog " * 100])["probability_LABEL_2"]
        assert probabilities[:4].tolist() == pytest.approx(expected, abs=1e-5)


def test_an_adapter_with_one_output_needs_its_transformation(base, framing, tmp_path):
    model = get_peft_model(GPT1ForMultipleChoice.from_pretrained(base), LoraConfig(task_type="SEQ_CLS"))
    model.save_pretrained(tmp_path)
    framing.save_pretrained(tmp_path)
    question = [("the cat", ["sat", "ran"])]
    with pytest.raises(ValueError, match="--transform"):
        predict(tmp_path, question)
    assert predict(tmp_path, question, transform="multiple_choice").equals(predict((model, framing), question))


@pytest.mark.parametrize("is_old", [True, False])
def test_an_adapter_reads_unframed_rows_as_it_did_in_training(is_old, base, tokenizer, tmp_path):
    model = GPT1ForSequenceClassification.from_pretrained(base, add_task_tokens=not is_old)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS")).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    if is_old:
        settings = read_json(tmp_path / "tokenizer_config.json")
        del settings["gpt1_format"]
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = model(**tokenizer("the cat", return_tensors="pt")).logits.softmax(-1)[0, 1].item()
    assert predict(tmp_path, ["the cat"])["probability_LABEL_1"][0] == pytest.approx(expected, abs=1e-5)


def test_a_language_models_adapter_generates_and_does_not_predict(base, language_model, tokenizer, tmp_path):
    model = get_peft_model(language_model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.save_pretrained(tmp_path)
    options = {"max_new_tokens": 10, "temperature": 0}
    text = generate("the cat", model=tmp_path, **options)
    assert text == generate("the cat", model=(model, tokenizer), **options)
    assert text != generate("the cat", model=base, **options)
    with pytest.raises(ValueError, match="has no task head"):
        predict(tmp_path, TEXTS)
