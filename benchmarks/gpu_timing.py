"""Times training through the trainers and their data loaders, and times the whole `finetune` command."""

import gc
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from modeling_gpt1 import GPT1ForCausalLM
from modeling_gpt1.data.encoders import count_tokens

from .gpu_contenders import make_trainer
from .gpu_setup import FINETUNING_BATCH, MISSING, Result, Setup, made_up_tokenizer, random_examples
from .timing import FLOP_PER_WEIGHT, matrix_weights, timed

_EPOCHS = 3
# An update of these takes many times as long as one of the others, so their epochs are shorter by this factor.
_SHORTER_EPOCHS = {"race": 5, "pretraining": 5}
_ROUNDS = 3


class _EpochClock(TrainerCallback):
    def __init__(self, device: str) -> None:
        self.synchronize = torch.get_device_module(device).synchronize
        self.seconds: list[float] = []

    def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
        self.synchronize()
        self.start = time.perf_counter()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.synchronize()
        self.seconds.append(time.perf_counter() - self.start)


def time_training(setup: Setup, workload: str, contender: str, peak: float) -> Result:
    """Train for three epochs. The speed is that of the last, and the first pays for compiling and recording.

    Args:
        peak: The device's best FLOP per second.
    """
    _release_memory(setup.device)
    config = setup.config()
    updates = max(1, setup.steps // _SHORTER_EPOCHS.get(workload, 1))
    batch_size = setup.blocks if workload == "pretraining" else FINETUNING_BATCH
    examples = random_examples(workload, config, updates * batch_size)

    clock = _EpochClock(setup.device)
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(
            setup, contender, workload, config, examples, output_dir=folder, num_train_epochs=_EPOCHS
        )
        trainer.add_callback(clock)
        trainer.train()

    rate = sum(count_tokens(example["input_ids"]) for example in examples) / clock.seconds[-1]
    result = {
        "ms_per_update": 1000 * clock.seconds[-1] / updates,
        "tokens_per_second": rate,
        "seconds_for_all_epochs": sum(clock.seconds),
        "micro_batch": trainer.args.per_device_train_batch_size,
    }
    if setup.device == "cuda":
        result["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
        result["reserved_gb"] = torch.cuda.max_memory_reserved() / 1e9  # This includes the graphs' own pool.
    if workload == "pretraining":
        result["share_of_peak"] = FLOP_PER_WEIGHT * matrix_weights(config) * rate / peak
        result["compiled"] = trainer.args.torch_compile
    elif contender == "ours":
        micro_batches = _EPOCHS * updates * trainer.args.gradient_accumulation_steps
        result["share_replayed"] = trainer.replayed_steps / micro_batches
    return result


def time_command(setup: Setup) -> Result:
    """Time `gpt1 finetune` on rows like Story Cloze's, from Python's start to the saved model."""
    if MISSING:
        return {"skipped": f"it needs {', '.join(MISSING)}"}
    _release_memory(setup.device)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_inputs(setup, folder)
        command = [sys.executable, "-m", "modeling_gpt1", "finetune", "--recipe", "paper"]
        command += ["--model", f"{name}/base", "--train_file", f"{name}/rows.jsonl", "--output_dir", f"{name}/out"]
        if setup.device == "cpu":
            command.append("--use_cpu")
        seconds, process = timed(lambda: subprocess.run(command, capture_output=True, text=True), setup.device)
        if process.returncode != 0:
            raise RuntimeError(process.stderr[-2000:])
        results = json.loads((folder / "out/all_results.json").read_bytes())
    return {"seconds": seconds, "seconds_in_trainer": results["train_runtime"], "updates": results["train_steps"]}


def _write_inputs(setup: Setup, folder: Path) -> None:
    """Save a base model with random weights, and a table of texts that its tokenizer knows."""
    config = setup.config()
    tokenizer = made_up_tokenizer(config.vocab_size)
    GPT1ForCausalLM(config).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")

    lines = []
    for example in random_examples("story_cloze", config, setup.steps * FINETUNING_BATCH):
        rows = example["input_ids"]
        delimiter = rows[0].index(tokenizer.sep_token_id)
        story = tokenizer.decode(rows[0][1:delimiter])
        endings = [tokenizer.decode(row[delimiter + 1 : -1]) for row in rows]
        lines.append(json.dumps({"context": story, "choices": endings, "label": example["label"]}) + "\n")
    (folder / "rows.jsonl").write_text("".join(lines))


def _release_memory(device: str) -> None:
    """Free what the previous contender left, so that it does not count towards the next one's peak."""
    torch.compiler.reset()
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak_flop_per_second(setup: Setup) -> float:
    """Return the best rate that a large matrix product reaches on the device."""
    side = 8192 if setup.device == "cuda" else 256
    repeats = 10
    left, right, product = torch.randn(3, side, side, dtype=setup.dtype, device=setup.device)

    def multiply() -> None:
        for _ in range(repeats):
            torch.mm(left, right.T, out=product)

    seconds = min(timed(multiply, setup.device).seconds for _ in range(_ROUNDS))
    return 2 * side**3 * repeats / seconds
