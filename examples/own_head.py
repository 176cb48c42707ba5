"""A head of your own, trained on a CSV file with the columns `text` and `label`. docs/own-head.md explains it.

python examples/own_head.py --train_file tickets.csv --output_dir out/own
"""

import pandas as pd
from datasets import Dataset
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import HfArgumentParser, set_seed
from transformers.modeling_outputs import SequenceClassifierOutput

import modeling_gpt1 as gpt1
from modeling_gpt1.training import FinetuningArguments, GPT1Trainer, load_metric


class MeanPoolingClassifier(gpt1.GPT1PreTrainedModel):
    """Classifies the mean of a text's states, with a focal loss."""

    def __init__(self, config: gpt1.GPT1Config) -> None:
        super().__init__(config)
        self.model = gpt1.GPT1Model(config)
        self.score = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor | None = None
    ) -> SequenceClassifierOutput:
        states = self.model(input_ids, attention_mask, use_cache=False).last_hidden_state
        is_token = attention_mask[..., None]  # (batch, length, 1)
        logits = self.score((states * is_token).sum(dim=1) / is_token.sum(dim=1))

        loss = None
        if labels is not None:
            cross_entropy = F.cross_entropy(logits, labels, reduction="none")
            doubt = 1 - (-cross_entropy).exp()  # A row that is already right counts less.
            loss = (doubt**2 * cross_entropy).mean()
        return SequenceClassifierOutput(loss, logits)


def main() -> None:
    parser = HfArgumentParser(FinetuningArguments)
    parser.add_argument("--train_file", required=True)
    parser.add_argument("--model", default=gpt1.RELEASED_MODEL)
    args, flags = parser.parse_args_into_dataclasses()
    set_seed(args.seed)

    table = pd.read_csv(flags.train_file, usecols=["text", "label"], dtype=str, keep_default_na=False)
    rows = Dataset.from_dict(table.to_dict("list")).class_encode_column("label")
    id2label = dict(enumerate(rows.features["label"].names))
    tokenizer = gpt1.GPT1Tokenizer.from_pretrained(flags.model, task_tokens=True)
    model = MeanPoolingClassifier.from_pretrained(flags.model, id2label=id2label)
    data = rows.train_test_split(test_size=0.1, seed=args.seed)
    encoded = data.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True)

    trainer = GPT1Trainer(
        model,
        args.adapt_to(encoded["train"], "accuracy"),
        train_dataset=encoded["train"],
        eval_dataset=encoded["test"],
        processing_class=tokenizer,
        compute_metrics=load_metric("accuracy"),
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_metrics("eval", trainer.evaluate())
    trainer.save_model()

    # The package's functions find the class by the name in config.json.
    print(gpt1.predict(args.output_dir, data["test"]["text"][:5]))


if __name__ == "__main__":
    main()
