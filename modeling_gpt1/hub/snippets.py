"""The example code in a model card. It needs transformers, but not this package."""

import json
from typing import Any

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


def usage_snippet(config: dict[str, Any], task: str, repo_id: str, revision: str | None) -> str:
    """Return code that loads the model from the Hub and runs it. `task` is the Hub's pipeline tag."""
    source = json.dumps(repo_id)
    if revision:
        source += f", revision={json.dumps(revision)}"
    if "auto_map" in config:
        source += ", trust_remote_code=True"

    if task == "multiple-choice":
        return _MULTIPLE_CHOICE.format(source=source)
    if task == "question-answering":
        return _QUESTION_ANSWERING.format(source=source)
    return _PIPELINE.format(task=task, source=source, arguments=_pipeline_arguments(config, task))


def _pipeline_arguments(config: dict[str, Any], task: str) -> str:
    input_columns = config.get("input_columns") or {}
    if task == "text-generation":
        arguments = '"It was a fine day.", max_new_tokens=10'
    elif config.get("symmetric") or "text_pair" in input_columns:
        arguments = '{"text": "It was a fine day.", "text_pair": "The sun was out."}'
    else:
        arguments = '"It was a fine day."'
    if config.get("problem_type") == "multi_label_classification":
        arguments += ", top_k=None"
    return arguments
