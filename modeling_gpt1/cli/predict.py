"""Copy a table, adding a fine-tuned model's prediction and its probabilities to every row."""

import os

from ..data.tables.columns import ColumnOptions
from ..data.tables.readers import TableOptions, open_table
from ..inference.prediction import predict_file
from ..training.start import best_device
from ..training.trained import TrainedHead
from .common import Parser, checkpoint, local_path, positive


def run(argv: list[str]) -> None:
    parser = Parser("predict", __doc__)
    parser.add_argument("--model", type=checkpoint, required=True, help="a folder or a Hub id")
    parser.add_argument("--input_file", required=True, help="CSV, TSV, JSON, JSON Lines, Parquet or Excel")
    parser.add_argument("--output_file", type=local_path, help="any of those; default: INPUT_predictions, beside it")
    parser.add_argument("--output_prefix", default="", help="goes before the new columns' names")
    parser.add_argument("--per_device_eval_batch_size", "--batch_size", type=positive, default=32)
    flags, columns, reading = parser.parse(argv, ColumnOptions, TableOptions)

    # oneDNN and torch each keep a kernel for the last 1,024 shapes, so memory would grow with a file's many lengths.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    table, output = open_table(flags.input_file, reading), flags.output_file
    path = local_path(flags.input_file)
    if output is None and (output := path.with_stem(f"{path.stem}_predictions")).exists():
        raise FileExistsError(f"{output} exists. To replace it, name it as --output_file.")
    head = TrainedHead.load(flags.model)
    head.model.to(best_device())
    rows = predict_file(head, table, output, columns, flags.per_device_eval_batch_size, flags.output_prefix)
    print(f"Wrote {rows:,} rows to {output}.")
