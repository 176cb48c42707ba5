"""Two real processes train as one does."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.commands.config.config_args import load_config_from_file
from torch import distributed
from torch.distributed import run as torchrun
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.launcher import elastic_launch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding, training_args

from modeling_gpt1 import GPT1ForCausalLM, GPT1ForMultipleChoice, GPT1ForSequenceClassification, GPT1Tokenizer, finetune
from modeling_gpt1.cli.main import main
from modeling_gpt1.support.outputs import LOCK, claim
from modeling_gpt1.training import FinetuningArguments, make_optimizer

from ..processes import free_port, run_processes
from ..tiny import ROOT, assert_same_weights, inputs, make, read_json, sentences, tickets
from .launches import (
    STABLE_ADAM,
    as_command,
    as_script,
    assert_same_scores,
    assert_two_processes_equal_one,
    launch,
    run_checking_ddp,
)

SHARED = ["--total_batch_size", "4", "--use_cpu", *STABLE_ADAM]


@pytest.fixture(scope="module")
def pretraining(base, book, configs):
    flags = f"--corpus {book} --tokenizer {base} --config {configs['plain']} --max_steps 6 --warmup_steps 1"
    return [*flags.split(), *SHARED]


@pytest.fixture(scope="module")
def pretrained_alone(pretraining, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run_checking_ddp(1, as_command, ["pretrain", *pretraining, "--output_dir", folder])
    return folder


@pytest.mark.parametrize(
    "flags",
    [
        "--task cola",
        "--task sst2 --class_weights balanced",
        "--task rte --lora_rank 2",
        "--task rte --seeds 1 2",
        "--task rte --lm_loss_weight 0",
        "--task rte --lm_loss_weight 0 --gradient_checkpointing",
        "--task stsb --gradient_accumulation_steps 2",
        "--task race",
        "--task race --label_smoothing_factor 0.2 --gradient_accumulation_steps 2",
    ],
)
def test_fine_tuning_ends_with_the_weights_and_scores_of_one_process(flags, base, data_dir, tmp_path):
    argv = ["finetune", *flags.split(), "--model", base, "--data_dir", data_dir, *SHARED, "--num_train_epochs", 1]
    argv += ["--per_device_eval_batch_size", 3]  # Two processes cannot share the 20 rows evenly in threes.
    folders = assert_two_processes_equal_one(as_command, [*argv, "--output_dir"], tmp_path)
    assert_same_scores(*folders)


def test_pre_training_ends_with_the_weights_and_scores_of_one_process(pretraining, pretrained_alone, tmp_path):
    run_checking_ddp(2, as_command, ["pretrain", *pretraining, "--output_dir", tmp_path])
    assert_same_weights(pretrained_alone, tmp_path, atol=1e-5)
    assert_same_scores(pretrained_alone, tmp_path)


def test_the_accelerate_example_pre_trains_as_trainer_does(pretraining, pretrained_alone, tmp_path):
    script = ROOT / "examples/pretraining_accelerate.py"
    argv = [script, *pretraining, "--gradient_accumulation_steps", 2, "--output_dir"]
    alone, _ = assert_two_processes_equal_one(as_script, argv, tmp_path)
    assert_same_weights(alone, pretrained_alone, atol=1e-5)


def test_the_accelerate_example_of_multiple_choice_trains_as_one_process(base, data_dir, tmp_path):
    script = ROOT / "examples/multiple_choice_accelerate.py"
    argv = [script, "--model", base, "--data_dir", data_dir, *SHARED, "--output_dir"]
    assert_two_processes_equal_one(as_script, argv, tmp_path)


def train_classifier_with_accelerate(argv):
    base, symmetric, folder = argv
    torch.manual_seed(0)
    args = FinetuningArguments(folder, learning_rate=1e-2, adam_epsilon=1e-2)
    tokenizer = GPT1Tokenizer.from_pretrained(base)
    model = GPT1ForSequenceClassification.from_pretrained(base, symmetric=symmetric).train()
    pairs = zip(sentences(12), sentences(12, seed=1), strict=True)
    rows = [dict(tokenizer(*pair), label=index % 2) for index, pair in enumerate(pairs)]

    accelerator = Accelerator(cpu=True)
    batches = DataLoader(rows, 4 // accelerator.num_processes, collate_fn=DataCollatorWithPadding(tokenizer))
    optimizer, schedule = make_optimizer(model, args, updates=3)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    for batch in batches:
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    if accelerator.is_main_process:
        accelerator.unwrap_model(model).save_pretrained(folder)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_classifier_in_an_accelerate_loop_trains_as_one_process(symmetric, base, tmp_path):
    assert_two_processes_equal_one(train_classifier_with_accelerate, [base, symmetric], tmp_path)


def as_module(argv):
    """Do what `python -m modeling_gpt1` does."""
    sys.argv = ["modeling_gpt1", *argv]
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("modeling_gpt1", run_name="__main__")


def act_as_machine(port, argv):
    """Start torchrun's agent. It forks its worker, which spares that a fresh import of every library."""
    node_rank = os.environ["RANK"]
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        del os.environ[name]
    flags = f"--nnodes 2 --node_rank {node_rank} --master_addr 127.0.0.1 --master_port {port} --start_method fork"
    config, _, _ = torchrun.config_from_args(torchrun.parse_args([*flags.split(), "-m", "modeling_gpt1"]))
    elastic_launch(config, as_module)(argv)


def test_two_machines_under_torchrun_end_with_the_weights_of_one_process(pretraining, pretrained_alone, tmp_path):
    flags = list(pretraining)
    flags.remove("--use_cpu")  # The processes must find each other without it.
    argv = ["pretrain", *flags, "--output_dir", str(tmp_path)]
    assert run_processes(2, act_as_machine, free_port(), argv) == [0, 0]
    assert read_json(tmp_path / "run.json")["settings"]["world_size"] == 2
    assert_same_weights(pretrained_alone, tmp_path, atol=1e-5)


def run_in_own_folder(argv, folders, log):
    sys.stderr = log.open("a", buffering=1)
    main([*argv, "--output_dir", str(folders[int(os.environ["RANK"])])])


def test_machines_that_do_not_share_the_folder_are_refused(pretraining, tmp_path):
    argv = ["pretrain", *pretraining, "--save_total_limit", "1"]
    as_command([*argv, "--output_dir", tmp_path / "first"])
    (tmp_path / "first/all_results.json").unlink()
    run_processes(2, run_in_own_folder, argv, [tmp_path / "first", tmp_path / "second"], tmp_path / "log")
    assert (tmp_path / "log").read_text().count("the last checkpoint was 'checkpoint-6', now None") == 2


def test_a_second_launch_on_a_folder_is_refused(pretraining, tmp_path):
    folder = tmp_path / "run"
    with claim(folder):
        launch(2, ["pretrain", *pretraining, "--output_dir", folder], log=tmp_path / "log")
        assert [path.name for path in folder.iterdir()] == [LOCK]
    assert "Another run is writing" in (tmp_path / "log").read_text()


def test_fsdp_on_cpus_is_refused_and_does_not_become_ddp(pretraining, tmp_path):
    argv = ["pretrain", *pretraining, "--fsdp", "full_shard", "--output_dir", tmp_path / "run"]
    launch(2, argv, log=tmp_path / "log")
    assert (tmp_path / "log").read_text().count("FSDP needs GPUs") == 2


def test_two_processes_evaluate_to_the_scores_of_one(classifier, tmp_path):
    argv = ["evaluate", "--model", classifier, "--input_file", classifier.with_name("train.csv"), "--output_dir"]
    as_command([*argv, tmp_path / "one"])
    assert launch(2, [*argv, tmp_path / "two"]) == [0, 0]
    assert_same_scores(tmp_path / "one", tmp_path / "two")


def train_with_sgd(model_class, folder, sharded):
    model = make(model_class).train()
    if sharded:
        distributed.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (2,))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    options = {"skip_logits": True} if model_class is GPT1ForCausalLM else {}
    for _ in range(3):
        model(**inputs(model_class, labelled=True), **options).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert isinstance(model.lm_head.weight, DTensor) == sharded
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    if not sharded or distributed.get_rank() == 0:
        model.save_pretrained(folder, state_dict=state)


@pytest.mark.parametrize("model_class", [GPT1ForCausalLM, GPT1ForMultipleChoice])
def test_fully_shard_trains_tied_and_saves_an_ordinary_checkpoint(model_class, tmp_path):
    train_with_sgd(model_class, tmp_path / "plain", sharded=False)
    assert run_processes(2, train_with_sgd, model_class, tmp_path / "sharded", True) == [0, 0]
    plain = model_class.from_pretrained(tmp_path / "plain")
    sharded = model_class.from_pretrained(tmp_path / "sharded")
    torch.testing.assert_close(sharded.state_dict(), plain.state_dict())
    assert sharded.lm_head.weight is sharded.model.embed_tokens.weight
    assert sharded.config.to_diff_dict() == plain.config.to_diff_dict()


def gather_many_shards_at_once():
    distributed.init_process_group("gloo")
    shard = DTensor.from_local(torch.ones(1), init_device_mesh("cpu", (2,)), [Shard(0)])
    for _ in range(20):
        pending = [shard.redistribute(placements=[Replicate()], async_op=True) for _ in range(50)]
        assert all(whole.to_local().tolist() == [1, 1] for whole in pending)
    workers = [name for name in Path("/proc/self/task").glob("*/comm") if "gloo_runloop" in name.read_text()]
    assert len(workers) <= 1


def test_the_stand_ins_for_gpus_gather_shards_with_no_second_worker_to_race():
    assert run_processes(2, gather_many_shards_at_once) == [0, 0]


@pytest.mark.parametrize(("name", "kind"), [("ddp", "MULTI_GPU"), ("fsdp", "FSDP")])
def test_accelerate_reads_the_shipped_configs(name, kind):
    assert load_config_from_file(f"{ROOT}/examples/accelerate/{name}.yaml").distributed_type == kind


def finetune_a_loaded_model_twice(base, folder):
    loaded = GPT1ForCausalLM.from_pretrained(base), GPT1Tokenizer.from_pretrained(base)
    for name in ("first", "second"):  # By the second time, the processes have joined.
        finetune(tickets(20), folder / name, model=loaded, max_steps=1, use_cpu=True)


def test_each_process_can_start_from_a_loaded_model(base, tmp_path):
    assert run_processes(2, finetune_a_loaded_model_twice, base, tmp_path) == [0, 0]
    assert_same_weights(tmp_path / "first", tmp_path / "second")


def turn_tf32_on_and_off(folder):
    training_args.is_torch_tf32_available = lambda: True
    for tf32, precision in ((True, "high"), (False, "highest")):
        FinetuningArguments(folder, tf32=tf32, use_cpu=True)
        assert torch.get_float32_matmul_precision() == precision
        assert torch.backends.cuda.matmul.allow_tf32 == tf32


def test_torchs_older_settings_stay_readable_under_tf32(tmp_path):
    assert run_processes(1, turn_tf32_on_and_off, tmp_path) == [0]  # The setting lasts for the whole process.
