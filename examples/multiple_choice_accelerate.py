"""The multiple-choice recipe as a plain Accelerate loop. The arguments only hold the paper's settings.

    accelerate launch --config_file examples/accelerate/ddp.yaml examples/multiple_choice_accelerate.py \
        --task story_cloze --data_dir DATA --output_dir out/story_cloze
"""

import math

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import DataCollatorForMultipleChoice, HfArgumentParser, set_seed

from modeling_gpt1 import RELEASED_MODEL, GPT1ForMultipleChoice, GPT1Tokenizer
from modeling_gpt1.data import TASKS, encode_multiple_choice, load_task, sample_rows
from modeling_gpt1.training import FinetuningArguments, make_optimizer


def main() -> None:
    parser = HfArgumentParser(FinetuningArguments)
    parser.add_argument("--task", default="story_cloze", choices=["story_cloze", "race"])
    parser.add_argument("--data_dir", help="the task's official download")
    parser.add_argument("--model", default=RELEASED_MODEL)
    parser.add_argument("--lm_loss_weight", type=float, default=0.5)
    parser.add_argument("--max_train_samples", type=int)
    parser.add_argument("--max_eval_samples", type=int)
    args, flags = parser.parse_args_into_dataclasses()
    set_seed(args.seed)

    tokenizer = GPT1Tokenizer.from_pretrained(flags.model, task_tokens=True)
    model = GPT1ForMultipleChoice.from_pretrained(flags.model, **TASKS[flags.task].head_config)
    model.config.lm_loss_weight = flags.lm_loss_weight
    data = load_task(flags.task, flags.data_dir, ["train", "validation"])
    data = sample_rows(data, flags.max_train_samples, flags.max_eval_samples, args.seed)
    data = data.map(
        lambda rows: encode_multiple_choice(tokenizer, rows["text"], rows["choices"], rows.get("question")),
        batched=True,
    )
    data = data.select_columns(["input_ids", "attention_mask", "label"])
    args.adapt_to(data["train"], "accuracy")

    accelerator = Accelerator(
        cpu=args.use_cpu,
        mixed_precision=args.mixed_precision,
        gradient_accumulation_steps=args.gradient_accumulation_steps,
    )
    collator = DataCollatorForMultipleChoice(tokenizer)
    batches = DataLoader(
        data["train"],
        args.per_device_train_batch_size,
        shuffle=True,
        collate_fn=collator,
        generator=torch.Generator().manual_seed(args.seed),
    )
    validation = DataLoader(data["validation"], args.per_device_eval_batch_size, collate_fn=collator)
    epochs = math.ceil(args.num_train_epochs)
    updates_per_epoch = math.ceil(len(data["train"]) / args.total_batch_size)
    optimizer, schedule = make_optimizer(model, args, updates=epochs * updates_per_epoch)
    model, optimizer, batches, validation = accelerator.prepare(model, optimizer, batches, validation)
    accelerator.print(f"{accelerator.num_processes} process(es), {type(model).__name__}")

    best = -1.0
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)  # the task loss plus λ times the auxiliary loss
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), args.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()

        model.eval()
        hits = []
        for batch in validation:
            with torch.no_grad():
                guesses = model(**batch).logits.argmax(dim=-1)
            hits += accelerator.gather_for_metrics(guesses == batch["labels"]).tolist()
        accuracy = sum(hits) / len(hits)
        accelerator.print(f"epoch {epoch}: accuracy {accuracy:.4f} on {len(hits)} examples")
        if accuracy > best:
            best = accuracy
            weights = accelerator.get_state_dict(model)  # Under FSDP, every process helps to gather them.
            if accelerator.is_main_process:
                unwrapped = accelerator.unwrap_model(model)
                unwrapped.save_pretrained(args.output_dir, state_dict=weights)
                tokenizer.save_pretrained(args.output_dir)

    # On CPUs, a DDP wrapper that outlives its process group can hang the exit. So the wrapper goes first.
    del model
    accelerator.free_memory()
    accelerator.end_training()


if __name__ == "__main__":
    main()
