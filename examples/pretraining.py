"""Pre-training on Trainer.

torchrun --nproc_per_node 8 examples/pretraining.py --corpus books/ --output_dir out/gpt1
"""

import math

from transformers import HfArgumentParser, set_seed

from modeling_gpt1 import RELEASED_MODEL, GPT1ForCausalLM, GPT1Tokenizer
from modeling_gpt1.data import CorpusSource, collate_blocks, load_corpus
from modeling_gpt1.training import GPT1Trainer, PretrainingArguments, new_config


def main() -> None:
    parser = HfArgumentParser([CorpusSource, PretrainingArguments])
    parser.add_argument("--config", default="paper")
    parser.add_argument("--tokenizer", default=RELEASED_MODEL)
    source, args, flags = parser.parse_args_into_dataclasses()
    set_seed(args.seed)

    tokenizer = GPT1Tokenizer.from_pretrained(flags.tokenizer, task_tokens=False)
    model = GPT1ForCausalLM(new_config(flags.config, tokenizer))
    tokenizer.model_max_length = model.config.max_position_embeddings
    corpus = load_corpus(source, tokenizer, block_size=model.config.max_position_embeddings)
    blocks = args.adapt_to(corpus)

    trainer = GPT1Trainer(
        model,
        args,
        data_collator=collate_blocks,
        train_dataset=blocks,
        eval_dataset=corpus.held_out_blocks(),
        processing_class=tokenizer,
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    results = trainer.evaluate()
    results["eval_perplexity"] = math.exp(results["eval_loss"])
    trainer.save_metrics("eval", results)


if __name__ == "__main__":
    main()
