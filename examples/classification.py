"""Classification: a linear layer reads `<start> text <extract>`.

python examples/classification.py --task cola --data_dir DATA --output_dir out/cola
"""

from transformers import HfArgumentParser, set_seed

from modeling_gpt1 import RELEASED_MODEL, GPT1ForSequenceClassification, GPT1Tokenizer
from modeling_gpt1.data import TASKS, encode_classification, load_task, sample_rows
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer, load_metric


def main() -> None:
    task_names = [name for name, task in TASKS.items() if task.transform == "classification"]
    parser = HfArgumentParser(FinetuningArguments)
    parser.add_argument("--task", default="cola", choices=task_names)
    parser.add_argument("--data_dir", help="the task's official download")
    parser.add_argument("--model", default=RELEASED_MODEL)
    parser.add_argument("--lm_loss_weight", type=float, default=0.5)
    parser.add_argument("--max_train_samples", type=int)
    parser.add_argument("--max_eval_samples", type=int)
    args, flags = parser.parse_args_into_dataclasses()
    task = TASKS[flags.task]
    set_seed(args.seed)

    tokenizer = GPT1Tokenizer.from_pretrained(flags.model, task_tokens=True)
    model = GPT1ForSequenceClassification.from_pretrained(flags.model, **task.head_config)
    model.config.lm_loss_weight = flags.lm_loss_weight
    data = load_task(flags.task, flags.data_dir, ["train", "validation"])
    data = sample_rows(data, flags.max_train_samples, flags.max_eval_samples, args.seed)
    data = data.map(lambda rows: encode_classification(tokenizer, rows["text"]), batched=True)

    trainer = GPT1Trainer(
        model,
        args.adapt_to(data["train"], task.metric),
        train_dataset=data["train"],
        eval_dataset=data["validation"],
        processing_class=tokenizer,
        compute_metrics=load_metric(task.metric),
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_metrics("eval", trainer.evaluate())


if __name__ == "__main__":
    main()
