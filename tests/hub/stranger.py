"""A user who lacks the package: python stranger.py OUT SOURCE... Each source goes through every Auto class."""

import sys
from pathlib import Path

import torch
import transformers
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

HEADS = ("CausalLM", "SequenceClassification", "MultipleChoice", "TokenClassification", "QuestionAnswering")
AUTO_CLASSES = ("AutoModel", *(f"AutoModelFor{head}" for head in HEADS))
LABELS = {"AutoModelForCausalLM": None, "AutoModelForSequenceClassification": [0, 1], "AutoModelForMultipleChoice": [1]}


def outputs(source, **trust):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **trust)
    batch = tokenizer(["It didn't\nrain.", "A <pad> cat"], ["The sun.", ""], padding=True, return_tensors="pt")
    results = {"ids": batch["input_ids"], "single": tokenizer("a cat", return_tensors="pt")["input_ids"]}
    for name in AUTO_CLASSES:
        torch.manual_seed(0)  # for a head that the checkpoint lacks
        model = getattr(transformers, name).from_pretrained(source, **trust)
        assert model.get_output_embeddings() is None or model.lm_head.weight is model.get_input_embeddings().weight
        inputs = batch
        if "MultipleChoice" in name:
            inputs = {key: values[None] for key, values in batch.items()}
        results[name] = model(**inputs)[0].detach()
        if name in LABELS:
            labels = torch.tensor(LABELS[name]) if LABELS[name] else batch["input_ids"]
            loss = model.train()(**inputs, labels=labels).loss
            results[f"{name} training"] = (loss.detach(), torch.autograd.grad(loss, list(model.parameters())))
        if model.can_generate():
            results["text"] = model.generate(**batch, max_new_tokens=3)
    (result,) = transformers.pipeline("text-classification", source, **trust)("The cat sat.")
    results["pipeline"] = torch.tensor(result["score"])
    return results


if __name__ == "__main__":
    sys.modules["modeling_gpt1"] = None  # an import of it now fails
    out = Path(sys.argv[1])
    results = {}
    for source in sys.argv[2:]:
        results[source] = outputs(source, trust_remote_code=True)
    for auto in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
        auto.from_pretrained(source, trust_remote_code=True).save_pretrained(out / "again")
    results["again"] = outputs(str(out / "again"), trust_remote_code=True)
    assert "gpt1" not in getattr(
        sys.modules.get("peft.utils"), "TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING", ()
    )
    assert get_checkpoint_conversion_mapping("gpt1") is None
    torch.save(results, out / "results.pt")
