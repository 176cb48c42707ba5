from pathlib import Path

from setuptools import find_packages, setup

TEST_TOOLS = ["build", "mypy", "pytest", "pytest-xdist", "ruff", "tensorboard"]
ECOSYSTEM = [
    "captum",
    "ctranslate2",
    "lm_eval",
    "minicons",
    "onnx",
    "onnxruntime",
    "onnxscript",
    "peft",
    "sentence-transformers",
    "torchao",
    "trl",
]

setup(
    name="modeling_gpt1",
    version="0.1.0",
    description="GPT-1 (Radford et al. 2018) for Hugging Face transformers",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["modeling_gpt1*"]),
    package_data={"modeling_gpt1": ["py.typed", "configs/*.json", "tour/*.csv"]},
    # `make test-oldest` tests the floors of the Hugging Face libraries.
    install_requires=[
        "accelerate>=1.10,<2",
        "chardet>=6,<7",  # Release 7 takes some English files in Windows-1252 for Baltic or Polish ones.
        "datasets>=4,<6",
        "docstring_parser>=0.18",
        "evaluate>=0.4.6,<1",
        "filelock>=3.12",
        "huggingface_hub>=1.5,<3",
        "matplotlib>=3.8",
        "numpy>=2",
        "openpyxl>=3.1",
        "pandas>=2.2",
        "pyarrow>=21",
        "pyyaml>=6",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "threadpoolctl>=3.1",
        "tabulate>=0.9",
        "tokenizers>=0.22.1",
        "torch>=2.9",
        "transformers>=5.10.1,<6",
        "typing_extensions>=4.13",
    ],
    extras_require={
        "app": ["gradio>=6.34,<7"],
        "lora": ["peft>=0.18"],
        "ctranslate2": ["ctranslate2>=4.8"],
        "onnx": ["onnx>=1.16", "onnxruntime>=1.20"],
        "dev": TEST_TOOLS + ECOSYSTEM,
        "dev-web": ["playwright"],  # `make test-web` installs it beside `app` and `dev`.
    },
    entry_points={"console_scripts": ["gpt1 = modeling_gpt1.cli.main:main"]},
    classifiers=["Programming Language :: Python :: 3", "Topic :: Scientific/Engineering :: Artificial Intelligence"],
)
