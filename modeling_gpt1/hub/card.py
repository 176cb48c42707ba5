"""Writes a model card from what a checkpoint and its run recorded."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from ..metrics.results import RESULTS
from ..runs.records import read_record
from ..support.files import read_json

_SETTINGS = (
    "learning_rate",
    "lr_scheduler_type",
    "warmup_steps",
    "total_batch_size",
    "weight_decay",
    "lm_loss_weight",
    "transfer_layers",
    "freeze_backbone",
    "fit_head",
    "class_weights",
    "lora_rank",
    "max_length",
    "recipe",
    "bf16",
    "seed",
    "seeds",
)
_SCORE = re.compile(
    r"(eval|test)(_mismatched|_middle|_high)?_(accuracy|(?:m[ai]cro_)?f1|matthews_correlation|pearson|spearmanr|perplexity)"
)
_SEAL = re.compile(r"\n<!-- gpt1 upload rewrites this card unless you edit it\. (\w+) -->\n\Z")
_LIMITS = """\
- It reads lower-cased English, {context} tokens at most.
- GPT-1's released weights were trained on BooksCorpus, a set of unpublished novels. A model repeats the biases of its
  training text, and may produce false or offensive output.
- Any score above comes from one run, and says little about other kinds of text."""


def _read(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _plain(text: Any) -> str:
    """Character references, so that Markdown, HTML and YAML all take a user's text for text."""
    return re.sub(r"[^\w .,]|_", lambda match: f"&#{ord(match[0])};", str(text))


def _seal(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def is_untouched(card: str) -> bool:
    """We wrote it, and nobody has edited it since."""
    match = _SEAL.search(card)
    return match is not None and match[1] == _seal(card[: match.start()])


def _snippet(config: dict[str, Any], pipeline: str, location: str) -> str:
    source = location + (", trust_remote_code=True" if "auto_map" in config else "")
    if pipeline == "multiple-choice":
        return (
            "from transformers import AutoModelForMultipleChoice, AutoTokenizer\n\n"
            f"tokenizer = AutoTokenizer.from_pretrained({source})\n"
            f"model = AutoModelForMultipleChoice.from_pretrained({source})\n"
            'context, choices = "It began to rain.", ["She opened her umbrella.", "She ate her umbrella."]\n'
            'rows = tokenizer([context] * len(choices), choices, padding=True, return_tensors="pt")\n'
            "print(model(**{name: values[None] for name, values in rows.items()}).logits.softmax(-1))"
        )
    if pipeline == "question-answering":
        return (
            "from transformers import AutoModelForQuestionAnswering, AutoTokenizer\n\n"
            f"tokenizer = AutoTokenizer.from_pretrained({source})\n"
            f"model = AutoModelForQuestionAnswering.from_pretrained({source})\n"
            'inputs = tokenizer("What did she open?", "She opened her umbrella.", return_tensors="pt")\n'
            "start, end = (logits.argmax() for logits in model(**inputs).values())\n"
            "print(tokenizer.decode(inputs.input_ids[0, start : end + 1]))"
        )
    call = '"It was a fine day."'
    if pipeline == "text-generation":
        call += ", max_new_tokens=10"
    elif config.get("symmetric") or "text_pair" in (config.get("input_columns") or {}):
        call = f'{{"text": {call}, "text_pair": "The sun was out."}}'
    if config.get("problem_type") == "multi_label_classification":
        call += ", top_k=None"
    return f'from transformers import pipeline\n\nmodel = pipeline("{pipeline}", {source})\nprint(model({call}))'


def _pipeline(architecture: str) -> str:
    endings = {"LM": "text-generation", "LMHeadModel": "text-generation", "MultipleChoice": "multiple-choice"}
    endings |= {"SequenceClassification": "text-classification", "TokenClassification": "token-classification"}
    endings["QuestionAnswering"] = "question-answering"
    return next((tag for ending, tag in endings.items() if architecture.endswith(ending)), "feature-extraction")


def write_card(folder: Path, repo_id: str, license: str = "mit", revision: str | None = None) -> str:
    config, run, results = _read(folder / "config.json"), read_record(folder) or {}, _read(folder / RESULTS)
    pipeline, data_name = _pipeline(config["architectures"][0]), run.get("task") or run.get("dataset") or "own data"
    scores = [
        (match[1].replace("eval", "validation") + (match[2] or ""), match[3], round(value, 4))
        for name, value in results.items()
        if (match := _SCORE.fullmatch(name))
    ]
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag=pipeline,
        license=license,
        language="en",
        tags=["gpt1"],
        base_model=run.get("base_model"),
        datasets=[run["dataset"]] if run.get("dataset") else None,
        model_name=repo_id.split("/")[-1] if scores else None,
        eval_results=[
            EvalResult(
                pipeline,
                run.get("dataset") or run.get("task") or "custom",
                data_name,
                metric,
                value,
                dataset_split=split,
            )
            for split, metric, value in scores
        ]
        or None,
    )

    about = "A model of the GPT-1 family (Radford et al. 2018)."
    if run:
        verb = "fine-tuned" if run["kind"] == "finetune" else "pre-trained"
        origin = f" from {_plain(run['base_model'])}" if run["base_model"] else ""
        about += f" It was {verb}{origin} on {_plain(data_name.replace('own data', 'data of its author'))}."
    if pipeline.endswith("classification") and len(labels := config.get("id2label", {})) > 1:
        several = ", of which a text may have several" * (config.get("problem_type") == "multi_label_classification")
        about += f"\n\nLabels{several}:\n\n" + "\n".join(f"- {index}: {_plain(name)}" for index, name in labels.items())
    location = json.dumps(repo_id) + (f", revision={json.dumps(revision)}" if revision else "")
    sections = {"Use": f"```python\n{_snippet(config, pipeline, location)}\n```"}
    if scores:
        lines = []
        for split, metric, value in scores:
            error = results.get(f"{split.replace('validation', 'eval')}_{metric}_stderr")
            lines.append(f"| {split} | {metric} | {value} | {'' if error is None else round(error, 4)} |")
        sections["Results"] = "\n".join(["| Split | Metric | Score | Standard error |", "|---|---|---|---|", *lines])
    if run:
        settings = {name: run["settings"][name] for name in _SETTINGS if run["settings"].get(name) is not None}
        if run["kind"] == "pretrain":
            settings.pop("lm_loss_weight", None)
        settings |= {
            name: results[name] for name in ("epoch", "train_samples", "train_steps", "train_tokens") if name in results
        }
        lines = [
            f"| `{name}` | {value:g} |" if isinstance(value, float) else f"| `{name}` | {value} |"
            for name, value in settings.items()
        ]
        sections["Training"] = "\n".join(["| Setting | Value |", "|---|---|", *lines])
    sections["Limits"] = _LIMITS.format(context=config.get("max_position_embeddings") or config["n_positions"])

    text = f"---\n{metadata.to_yaml()}\n---\n\n# {_plain(repo_id.split('/')[-1])}\n\n{about}\n"
    text += "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items())
    return f"{text}\n<!-- gpt1 upload rewrites this card unless you edit it. {_seal(text)} -->\n"
