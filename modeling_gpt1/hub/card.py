"""Makes a model card from a checkpoint's config, and from its run's record and results."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import EvalResult, ModelCardData
from tabulate import tabulate
from transformers import AutoConfig

from ..integration.config import GPT1Config
from ..loading.engines import CONFIG_FILE
from ..loading.exports import is_export
from ..loading.kinds import kind_of_class, saved_class
from ..metrics.results import RESULTS
from ..runs.records import Record, read_record
from ..support.files import read_json
from .snippets import javascript_snippet, usage_snippet

CARD_FILE = "README.md"

# A generated card ends with the hash of its text, which shows later whether anyone has edited it.
_FOOTER = "\n<!-- gpt1 upload rewrites this card unless you edit it. {hash} -->\n"

_PIPELINE_TAGS = {
    "GPT1Model": "feature-extraction",
    "OpenAIGPTLMHeadModel": "text-generation",
    "OPTForCausalLM": "text-generation",
    "OPTForSequenceClassification": "text-classification",
}
_TAGS_OF_KINDS = {
    "language model": "text-generation",
    "classifier": "text-classification",
    "multiple choice": "multiple-choice",
    "tagger": "token-classification",
    "span finder": "question-answering",
}
_SCORE_KEY = re.compile(
    r"(?P<split>(eval|test)(_mismatched|_middle|_high)?)"
    r"_(?P<metric>accuracy|f1|macro_f1|micro_f1|matthews_correlation|pearson|spearmanr|perplexity)"
)
_SHOWN_SETTINGS = (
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
    "cue",
    "bf16",
    "seed",
    "seeds",
)
_SHOWN_COUNTS = ("epoch", "train_samples", "train_steps", "train_tokens")
_PAPER = (
    "[Improving Language Understanding by Generative Pre-Training]"
    "(https://cdn.openai.com/research-covers/language-unsupervised/language_understanding_paper.pdf) "
    "(Radford et al. 2018)"
)
_PINNING = """\
`trust_remote_code=True` runs the Python files in this repository. Read them, and then pass that commit's hash, as
`revision="COMMIT"`, so that no later change runs unread. `huggingface_hub.model_info("{repo_id}").sha` is the latest.
After `import modeling_gpt1`, no code from here is needed, and the model is faster."""
_PINNING_WEIGHTS = 'To keep getting this very model, pass its commit\'s hash as `revision="COMMIT"`.'
_LIMITS = """\
- It reads lower-cased English, {context} tokens at most.
- GPT-1's released weights were trained on BooksCorpus, a set of unpublished novels. A model repeats the biases of its
  training text, and may produce false or offensive output.
- Any score above comes from one run, and says little about other kinds of text."""


class _Score(NamedTuple):
    split: str
    metric: str
    value: float
    standard_error: float | None
    tfidf: float | None
    commonest_answer: float | None


def make_card(folder: Path, repo_id: str, license: str = "mit", revision: str | None = None) -> str:
    """Return the text of the model card for a checkpoint that goes to `repo_id`."""
    is_onnx = is_export(str(folder))
    config = GPT1Config.from_json_file(folder / CONFIG_FILE) if is_onnx else AutoConfig.from_pretrained(folder)
    saved_config = config.to_diff_dict()  # It leaves out transformers' placeholders for label names.
    run = read_record(folder) or {}
    results = read_json(folder / RESULTS) if (folder / RESULTS).exists() else {}
    scores = _find_scores(results)
    model_name = repo_id.split("/")[-1]
    task = _PIPELINE_TAGS.get(config.architectures[0]) or _TAGS_OF_KINDS[kind_of_class(saved_class(config))]

    metadata = _metadata(run, scores, model_name=model_name, task=task, license=license)
    if is_onnx:
        metadata.library_name = "transformers.js"
    blocks = [f"---\n{metadata.to_yaml()}\n---", f"# {_escape(model_name)}", _introduction(run)]
    if task.endswith("classification") and len(saved_config.get("id2label", {})) > 1:
        blocks.append(_label_list(saved_config))
    if is_onnx:
        blocks += ["## Use", _onnx_usage(saved_config, task, repo_id, revision)]
    else:
        snippet = usage_snippet(saved_config, task, repo_id, revision)
        blocks += ["## Use", f"```python\n{snippet}\n```"]
        blocks.append(_PINNING.format(repo_id=repo_id) if "trust_remote_code" in snippet else _PINNING_WEIGHTS)
    if scores:
        blocks += ["## Results", _scores_table(scores)]
    if "eval_method" in results:
        blocks.append(f"The validation scores come from {_escape(results['eval_method'])}.")
    if run:
        blocks += ["## Training", _settings_table(run, results)]
    blocks += ["## Limits", _LIMITS.format(context=config.max_position_embeddings)]
    return _with_footer("\n\n".join(blocks) + "\n")


def is_generated(card: str) -> bool:
    """Tell whether `make_card` made this card, and nobody has edited it since."""
    text, _, _ = card.rpartition("\n<!--")
    return card == _with_footer(text)


def read_users_card(folder: Path) -> str | None:
    """Return the folder's model card, if the user wrote or edited it."""
    path = folder / CARD_FILE
    if not path.exists():
        return None
    card = path.read_bytes().decode()  # `read_text` would change its line endings.
    return None if is_generated(card) else card


def _with_footer(text: str) -> str:
    return text + _FOOTER.format(hash=hashlib.sha256(text.encode()).hexdigest()[:12])


def _escape(text: Any) -> str:
    """Replace punctuation with character references, so that it is not read as Markdown or HTML."""
    return re.sub(r"[^\w .,]|_", lambda match: f"&#{ord(match[0])};", str(text))


def _find_scores(results: dict[str, Any]) -> list[_Score]:
    scores = []
    for key, value in results.items():
        match = _SCORE_KEY.fullmatch(key)
        if match is None:
            continue
        split, metric = match["split"], match["metric"]
        score = _Score(
            split=split.replace("eval", "validation"),
            metric=metric,
            value=round(value, 4),
            standard_error=_rounded(results.get(f"{key}_stderr")),
            tfidf=_rounded(results.get(f"{split}_tfidf_{metric}")),
            commonest_answer=_rounded(results.get(f"{split}_majority_{metric}")),
        )
        scores.append(score)
    return scores


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _metadata(run: Record, scores: list[_Score], *, model_name: str, task: str, license: str) -> ModelCardData:
    dataset = run.get("dataset")
    paper_task = run.get("task")
    eval_results = [
        EvalResult(
            task_type=task,
            dataset_type=dataset or paper_task or "custom",
            dataset_name=paper_task or dataset or "own data",
            dataset_split=score.split,
            metric_type=score.metric,
            metric_value=score.value,
        )
        for score in scores
    ]
    return ModelCardData(
        library_name="transformers",
        pipeline_tag=task,
        license=license,
        language="en",
        tags=["gpt1"],
        base_model=run.get("base_model"),
        datasets=[dataset] if dataset else None,
        model_name=model_name if scores else None,
        eval_results=eval_results or None,
    )


def _introduction(run: Record) -> str:
    family = f"A model of the GPT-1 family, made with the Python package `modeling_gpt1`. The paper is {_PAPER}."
    if not run:
        return family
    trained = "fine-tuned" if run["kind"] == "finetune" else "pre-trained"
    if run["base_model"]:
        trained += f" from {_escape(run['base_model'])}"
    data = run.get("task") or run.get("dataset") or "data of its author"
    return f"{family} It was {trained} on {_escape(data)}."


def _onnx_usage(config: dict[str, Any], task: str, repo_id: str, revision: str | None) -> str:
    snippet = javascript_snippet(config, task, repo_id, revision)
    if snippet is None:
        return "Run a graph in `onnx/` with ONNX Runtime, on the ids that `tokenizer.json` gives."
    return f"```js\n{snippet}\n```"


def _label_list(config: dict[str, Any]) -> str:
    is_multi_label = config.get("problem_type") == "multi_label_classification"
    heading = "Labels, of which a text may have several:" if is_multi_label else "Labels:"
    items = [f"- {index}: {_escape(name)}" for index, name in config["id2label"].items()]
    return "\n".join([heading, "", *items])


def _scores_table(scores: list[_Score]) -> str:
    headers = ["Split", "Metric", "Score", "Standard error", "TF-IDF baseline", "Commonest answer"]
    columns = zip(headers, zip(*scores, strict=True), strict=True)
    filled = {header: cells for header, cells in columns if any(cell is not None for cell in cells)}
    return tabulate(filled, "keys", tablefmt="github", disable_numparse=True)


def _settings_table(run: Record, results: dict[str, Any]) -> str:
    shown = {name: run["settings"].get(name) for name in _SHOWN_SETTINGS}
    if run["kind"] == "pretrain":
        del shown["lm_loss_weight"]  # Every config has one, but only fine-tuning uses it.
    for name in _SHOWN_COUNTS:
        shown[name] = results.get(name)

    rows = []
    for name, value in shown.items():
        if value is not None:
            text = f"{value:g}" if isinstance(value, float) else str(value)
            rows.append([f"`{name}`", text])
    return tabulate(rows, ["Setting", "Value"], tablefmt="github", disable_numparse=True)
