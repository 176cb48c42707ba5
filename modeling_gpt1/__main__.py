"""Runs `gpt1` as `python -m modeling_gpt1`, which torchrun and accelerate need."""

from .cli.main import main

raise SystemExit(main())
