"""Two real processes against one."""

import json
import os
import runpy
import subprocess
import sys

import pytest
import torch
from accelerate import Accelerator
from accelerate.commands.config.config_args import load_config_from_file
from torch import distributed
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification, GPT1Tokenizer
from modeling_gpt1.cli.main import main
from modeling_gpt1.support.outputs import LOCK, claim
from modeling_gpt1.training import FinetuningArguments, make_optimizer

from ..processes import free_port, run_processes
from ..tiny import ROOT, assert_same_weights, inputs, make, read_json, sentences

# A large epsilon keeps Adam from blowing up the rounding errors in gradients that are really zero.
SHARED = ["--total_batch_size", "4", "--use_cpu", "--learning_rate", "1e-2", "--adam_epsilon", "1e-2"]


def watched(world, function, argv):
    """Run, and check the world's size, the wrapper, and that only the first process writes."""
    wrappers, prepare, written = [], Accelerator.prepare_model, []
    Accelerator.prepare_model = lambda *args, **kwargs: wrappers.append(prepare(*args, **kwargs)) or wrappers[-1]
    sys.addaudithook(lambda event, args: event == "open" and "w" in str(args[1]) and written.append(str(args[0])))
    ranks = []
    backward = Accelerator.backward
    Accelerator.backward = lambda self, *a, **k: (
        ranks.append((self.process_index, self.num_processes)) or backward(self, *a, **k)
    )
    function(argv)
    assert ranks[0][1] == world
    assert (type(wrappers[0]).__name__ == "DistributedDataParallel") == (world > 1)
    assert ranks[0][0] == 0 or not [path for path in written if path.startswith(argv[-1]) and "rng_state" not in path]


def as_command(argv):
    assert main(argv) == 0


def as_script(argv):
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


def as_accelerate_loop(argv):
    """For the heads that have no such example."""
    base, transform, folder = argv
    torch.manual_seed(0)
    args, tokenizer = (
        FinetuningArguments(folder, learning_rate=1e-2, adam_epsilon=1e-2),
        GPT1Tokenizer.from_pretrained(base),
    )
    model = GPT1ForSequenceClassification.from_pretrained(base, symmetric=transform == "similarity").train()
    rows = [
        dict(tokenizer(a, b), label=i % 2) for i, (a, b) in enumerate(zip(sentences(12), sentences(12, 1), strict=True))
    ]
    accelerator = Accelerator(cpu=True)
    batches = DataLoader(rows, 4 // accelerator.num_processes, collate_fn=DataCollatorWithPadding(tokenizer))
    optimizer, schedule = make_optimizer(model, args, 3)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for batch in batches:
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    if accelerator.is_main_process:
        accelerator.unwrap_model(model).save_pretrained(folder)


def compare(function, argv, tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    for world, folder in enumerate(folders, 1):
        assert run_processes(world, watched, world, function, [*map(str, argv), str(folder)]) == [0] * world
    assert_same_weights(*folders, atol=1e-5)
    return folders


def assert_same_scores(folders):
    one, two = (json.loads((folder / "all_results.json").read_text()) for folder in folders)
    scores = [name for name in one if name.startswith(("eval", "test")) and not name.endswith(("second", "time"))]
    assert [two[name] for name in scores] == pytest.approx([one[name] for name in scores], rel=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        "--task cola",
        "--task cola --class_weights balanced",
        "--task rte --lora_rank 2",
        "--task rte --seeds 1 2",
        "--task rte --lm_loss_weight 0",
        "--task rte --lm_loss_weight 0 --gradient_checkpointing",
        "--task stsb --gradient_accumulation_steps 2",
        "--task race",
        "--task race --label_smoothing_factor 0.2 --gradient_accumulation_steps 2",
    ],
)
def test_fine_tuning_on_trainer(flags, base, data_dir, tmp_path):
    uneven = ["--per_device_eval_batch_size", "3", "--num_train_epochs", "1"]  # 20 rows do not divide by 2 × 3
    argv = ["finetune", *flags.split(), "--model", base, "--data_dir", data_dir, *SHARED, *uneven, "--output_dir"]
    assert_same_scores(compare(as_command, argv, tmp_path))


@pytest.fixture
def pretraining(base, book, configs):
    return [
        "--corpus",
        book,
        "--tokenizer",
        base,
        "--config",
        configs["plain"],
        "--max_steps",
        6,
        "--warmup_steps",
        1,
        *SHARED,
    ]


def test_pre_training_on_trainer(pretraining, tmp_path):
    assert_same_scores(compare(as_command, ["pretrain", *pretraining, "--output_dir"], tmp_path))


def test_pre_training_on_accelerate_which_also_equals_trainer(gpt1, pretraining, tmp_path):
    argv = [
        ROOT / "examples/pretraining_accelerate.py",
        *pretraining,
        "--gradient_accumulation_steps",
        2,
        "--output_dir",
    ]
    one, _ = compare(as_script, argv, tmp_path)
    gpt1("pretrain", *pretraining, output_dir=tmp_path / "trainer")
    assert_same_weights(one, tmp_path / "trainer", atol=1e-5)


def test_multiple_choice_on_accelerate(base, data_dir, tmp_path):
    script = ROOT / "examples/multiple_choice_accelerate.py"
    compare(as_script, [script, "--model", base, "--data_dir", data_dir, *SHARED, "--output_dir"], tmp_path)


@pytest.mark.parametrize("transform", ["entailment", "similarity"])
def test_sequence_classification_on_accelerate(transform, base, tmp_path):
    compare(as_accelerate_loop, [base, transform], tmp_path)


def test_two_machines_through_torchrun_end_with_the_weights_of_one_process(gpt1, pretraining, tmp_path):
    torchrun = f"-m torch.distributed.run --nnodes 2 --master_addr 127.0.0.1 --master_port {free_port()}".split()
    flags = [str(flag) for flag in pretraining if flag != "--use_cpu" or torch.accelerator.is_available()]
    command = ["-m", "modeling_gpt1", "pretrain", *flags, "--output_dir", tmp_path / "two"]
    machines = [subprocess.Popen([sys.executable, *torchrun, "--node_rank", rank, *command]) for rank in "01"]
    try:
        assert [machine.wait(600) for machine in machines] == [0, 0]
    finally:
        for machine in machines:
            machine.terminate()
    gpt1("pretrain", *pretraining, output_dir=tmp_path / "one")
    assert read_json(tmp_path / "two/run.json")["settings"]["world_size"] == 2
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=1e-5)


def failing(log, *argv_by_rank):
    sys.stderr = log.open("a", buffering=1)
    main(list(map(str, argv_by_rank[int(os.environ["RANK"])])))


def test_machines_that_do_not_share_the_folder_are_refused(gpt1, pretraining, tmp_path):
    first, second = (
        ["pretrain", *pretraining, "--save_total_limit=1", "--output_dir", tmp_path / name] for name in "ab"
    )
    gpt1(*first)
    (tmp_path / "a/all_results.json").unlink()
    run_processes(2, failing, tmp_path / "log", first, second)
    assert (tmp_path / "log").read_text().count("the last checkpoint was 'checkpoint-6', now None") == 2


def test_a_second_launch_on_a_folder_is_refused(pretraining, tmp_path):
    argv = ["pretrain", *pretraining, "--output_dir", tmp_path / "run"]
    with claim(tmp_path / "run"):
        run_processes(2, failing, tmp_path / "log", argv, argv)
        assert [path.name for path in (tmp_path / "run").iterdir()] == [LOCK]
    assert "Another run is writing" in (tmp_path / "log").read_text()


def test_fsdp_on_cpus_is_refused_and_does_not_become_ddp(pretraining, tmp_path):
    argv = ["pretrain", *pretraining, "--fsdp", "full_shard", "--output_dir", tmp_path / "run"]
    run_processes(2, failing, tmp_path / "log", argv, argv)
    assert (tmp_path / "log").read_text().count("FSDP needs GPUs") == 2


def test_evaluate_shares_the_rows(gpt1, classifier, tmp_path):
    argv = ["evaluate", "--model", str(classifier), "--input_file", str(classifier.with_name("train.csv"))]
    gpt1(*argv, output_dir=tmp_path / "one")
    assert run_processes(2, as_command, [*argv, "--output_dir", str(tmp_path / "two")]) == [0, 0]
    assert_same_scores([tmp_path / "one", tmp_path / "two"])


def train_sharded(model_class, folder, sharded):
    model = make(model_class).train()
    if sharded:
        distributed.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (2,))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        skipping = {"skip_logits": True} if model_class is GPT1ForCausalLM else {}
        model(**inputs(model_class, labelled=True), **skipping).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert isinstance(model.lm_head.weight, DTensor) == sharded
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    if not sharded or distributed.get_rank() == 0:
        model.save_pretrained(folder, state_dict=state)


@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, GPT1ForMultipleChoice])
def test_fully_shard_trains_tied_and_saves_an_ordinary_checkpoint(model_class, tmp_path):
    train_sharded(model_class, tmp_path / "one", sharded=False)
    assert run_processes(2, train_sharded, model_class, tmp_path / "two", True) == [0, 0]
    one, two = (model_class.from_pretrained(tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(two.state_dict(), one.state_dict())
    assert two.lm_head.weight is two.model.embed_tokens.weight
    assert two.config.to_diff_dict() == one.config.to_diff_dict()


@pytest.mark.parametrize(("name", "kind"), [("ddp", "MULTI_GPU"), ("fsdp", "FSDP")])
def test_accelerate_reads_the_shipped_configs(name, kind):
    assert load_config_from_file(f"{ROOT}/examples/accelerate/{name}.yaml").distributed_type == kind
