import json

import lm_eval
import pytest
from lm_eval.tasks import TaskManager

from modeling_gpt1.analysis import score

ROWS = [{"context": "the cat sat", "endings": ["on the mat", "under"]}, {"context": "it", "endings": ["didn't", "is"]}]


def test_log_likelihood_and_generation_on_a_local_task(base, language_model, tokenizer, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    shared = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "doc_to_text": "context",
    }
    choose = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "endings", "doc_to_target": 0}
    write = {"task": "write", "output_type": "generate_until", "doc_to_target": "{{endings[0]}}"}
    write["generation_kwargs"] = {"until": ["never"], "max_gen_toks": 5, "do_sample": False}
    samples = lm_eval.simple_evaluate(
        "hf",
        {"pretrained": str(base)},
        [shared | choose, shared | write],
        batch_size=2,
        device="cpu",
        bootstrap_iters=0,
        task_manager=TaskManager(include_defaults=False),
    )["samples"]

    for row, chosen, written in zip(ROWS, samples["choose"], samples["write"], strict=True):
        expected = score(language_model, tokenizer, row["endings"], [row["context"]] * 2, reduction="sum")
        assert [value for value, _ in chosen["filtered_resps"]] == pytest.approx(list(map(float, expected)), abs=1e-4)
        prompt = tokenizer(row["context"], return_tensors="pt")
        new = language_model.generate(**prompt, max_new_tokens=5)[0, prompt["input_ids"].shape[1] :]
        assert written["filtered_resps"] == [tokenizer.decode(new, skip_special_tokens=True)]
