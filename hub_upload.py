"""Publish a checkpoint: python hub_upload.py CHECKPOINT --repo_id USER/NAME. It is `gpt1 upload`."""

import sys

from modeling_gpt1.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["upload", *sys.argv[1:]]))
