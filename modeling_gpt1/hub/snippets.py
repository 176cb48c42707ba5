"""The example code in a model card. Where transformers or Transformers.js can run the model, it needs no more."""

import json
from typing import Any

from ..data.transformations import TRANSFORMATIONS, Transformation
from ..inference.head import default_transform
from ..model.architecture_gpt1 import BACKBONES, TASK_HEADS

_SAMPLE_OF_ROLE = {"text": "It was a fine day.", "text_pair": "The sun was out.", "question": "How was the day?"}

_PIPELINE = """\
from transformers import pipeline

model = pipeline("{task}", {source})
print(model({arguments}))"""

# transformers has no pipeline for these two tasks.
_MULTIPLE_CHOICE = """\
from transformers import AutoModelForMultipleChoice, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({source})
model = AutoModelForMultipleChoice.from_pretrained({source})
context, choices = "It began to rain.", ["She opened her umbrella.", "She ate her umbrella."]
rows = tokenizer([context] * len(choices), choices, padding=True, return_tensors="pt")
print(model(**{{name: values[None] for name, values in rows.items()}}).logits.softmax(-1))"""

_QUESTION_ANSWERING = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({source})
model = AutoModelForQuestionAnswering.from_pretrained({source})
inputs = tokenizer("What did she open?", "She opened her umbrella.", return_tensors="pt")
start, end = (logits.argmax() for logits in model(**inputs).values())
print(tokenizer.decode(inputs.input_ids[0, start : end + 1]))"""

_PREDICT = """\
import modeling_gpt1 as gpt1
from huggingface_hub import snapshot_download

print(gpt1.predict(snapshot_download({source}), [{row}]))"""

_OWN_CLASS = """\
import modeling_gpt1 as gpt1

# First import or define the author's class {name}.
model = {name}.from_pretrained({source})
print(gpt1.predict(model, ["It was a fine day."]))"""

_JAVASCRIPT = """\
import {{ pipeline }} from "@huggingface/transformers";

const model = await pipeline("{task}", {source});
console.log(await model({arguments}));"""


def usage_snippet(config: dict[str, Any], task: str, repo_id: str, revision: str | None) -> str:
    """Return code that loads the model from the Hub and runs it. `task` is the Hub's pipeline tag."""
    source = json.dumps(repo_id)
    if revision:
        source += f", revision={json.dumps(revision)}"
    (name,) = config["architectures"]
    if config["model_type"] == "gpt1" and name not in (*BACKBONES, *TASK_HEADS) and task != "text-generation":
        return _OWN_CLASS.format(name=name, source=source)
    if task == "text-classification" and not _fits_pipeline(config):
        return _PREDICT.format(source=source, row=json.dumps(_sample_row(config)))
    if "auto_map" in config:
        source += ", trust_remote_code=True"

    if task == "multiple-choice":
        return _MULTIPLE_CHOICE.format(source=source)
    if task == "question-answering":
        return _QUESTION_ANSWERING.format(source=source)
    return _PIPELINE.format(task=task, source=source, arguments=_pipeline_arguments(config, task))


def javascript_snippet(config: dict[str, Any], task: str, repo_id: str, revision: str | None) -> str | None:
    """Return code that runs an ONNX export in Transformers.js, or None if no pipeline there suits the model."""
    gives_scores = config.get("problem_type") == "regression"  # The pipeline would take their softmax.
    reads_one_text = _fits_pipeline(config) and len(_sample_row(config)) == 1
    if task == "text-generation":
        arguments = '"It was a fine day.", { max_new_tokens: 10 }'
    elif task == "text-classification" and reads_one_text and not gives_scores:
        arguments = '"It was a fine day.", { top_k: null }'
    else:
        return None

    source = json.dumps(repo_id)
    if revision:
        source += f", {{ revision: {json.dumps(revision)} }}"
    return _JAVASCRIPT.format(task=task, source=source, arguments=arguments)


def _transformation(config: dict[str, Any]) -> Transformation:
    """Return a classifier's transformation, or the likeliest one if its config names none that is known."""
    recorded = TRANSFORMATIONS.get(config.get("transform") or "")
    if recorded and not recorded.has_choices:
        return recorded
    reads_pairs = config.get("symmetric") or "text_pair" in (config.get("input_columns") or {})
    return TRANSFORMATIONS[default_transform(bool(reads_pairs))]


def _sample_row(config: dict[str, Any]) -> dict[str, str]:
    """Return a text for each role that a classifier reads, in the order in which it reads them."""
    roles = _transformation(config).roles_among(config.get("input_columns") or {})
    return {role: _SAMPLE_OF_ROLE[role] for role in roles}


def _fits_pipeline(config: dict[str, Any]) -> bool:
    """Tell whether a pipeline lays a classifier's texts out as its transformation does."""
    has_usual_layout = type(_transformation(config)).encode is Transformation.encode
    return has_usual_layout and len(_sample_row(config)) <= 2


def _pipeline_arguments(config: dict[str, Any], task: str) -> str:
    if task == "text-generation":
        return '"It was a fine day.", max_new_tokens=10'
    if task != "text-classification":
        return '"It was a fine day."'

    first, *others = _sample_row(config).values()
    arguments = json.dumps({"text": first, "text_pair": others[0]} if others else first)
    if config.get("problem_type") == "multi_label_classification":
        arguments += ", top_k=None"
    return arguments
