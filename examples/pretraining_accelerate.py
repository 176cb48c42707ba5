"""Pre-training as a plain Accelerate loop. The arguments only hold the paper's settings: there is no Trainer.

    accelerate launch --config_file examples/accelerate/ddp.yaml examples/pretraining_accelerate.py \
        --corpus books/ --output_dir out/gpt1
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import HfArgumentParser, set_seed

from modeling_gpt1 import RELEASED_MODEL, GPT1ForCausalLM, GPT1Tokenizer
from modeling_gpt1.data import CorpusSource, collate_blocks, load_corpus
from modeling_gpt1.training import PretrainingArguments, make_optimizer, new_config


def main() -> None:
    parser = HfArgumentParser([CorpusSource, PretrainingArguments])
    parser.add_argument("--config", default="paper")
    parser.add_argument("--tokenizer", default=RELEASED_MODEL)
    source, args, flags = parser.parse_args_into_dataclasses()
    set_seed(args.seed)

    tokenizer = GPT1Tokenizer.from_pretrained(flags.tokenizer, task_tokens=False)
    config = new_config(flags.config, tokenizer)
    model = GPT1ForCausalLM(config)
    tokenizer.model_max_length = config.max_position_embeddings
    corpus = load_corpus(source, tokenizer, block_size=config.max_position_embeddings)
    blocks = args.adapt_to(corpus)

    accelerator = Accelerator(
        cpu=args.use_cpu,
        mixed_precision=args.mixed_precision,
        dynamo_backend=args.torch_compile_backend,
        gradient_accumulation_steps=args.gradient_accumulation_steps,
    )
    optimizer, schedule = make_optimizer(model, args, args.max_steps)
    batches = DataLoader(blocks, args.per_device_train_batch_size, collate_fn=collate_blocks)
    held_out: DataLoader = DataLoader(corpus.held_out_blocks(), 1, collate_fn=collate_blocks)  # type: ignore[arg-type]
    model, optimizer, batches, held_out = accelerator.prepare(model, optimizer, batches, held_out)
    accelerator.print(f"{accelerator.num_processes} process(es), {type(model).__name__}")

    model.train()
    for batch in batches:
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), args.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if schedule.last_epoch % args.logging_steps == 0:
                accelerator.print(f"update {schedule.last_epoch} of {args.max_steps}: loss {loss.item():.3f}")

    model.eval()
    with torch.no_grad():
        gathered = [accelerator.gather_for_metrics(model(**batch).loss[None]) for batch in held_out]
    losses = torch.cat(gathered)
    accelerator.print(f"held-out perplexity {losses.mean().exp():.2f} on {len(losses)} blocks")

    weights = accelerator.get_state_dict(model)  # Under FSDP, every process helps to gather them.
    if accelerator.is_main_process:
        if config.tie_word_embeddings:
            del weights["lm_head.weight"]  # Gathered, it is a second copy of the embedding.
        unwrapped = accelerator.unwrap_model(model, keep_torch_compile=False)
        unwrapped.save_pretrained(args.output_dir, state_dict=weights)
        tokenizer.save_pretrained(args.output_dir)

    # On CPUs, a DDP wrapper that outlives its process group can hang the exit. So the wrapper goes first.
    del model
    accelerator.free_memory()
    accelerator.end_training()


if __name__ == "__main__":
    main()
