from pathlib import Path

from setuptools import find_packages, setup

TEST_TOOLS = ["build", "mypy", "pytest", "pytest-xdist", "ruff", "tensorboard"]
ECOSYSTEM = ["lm_eval", "onnx", "onnxruntime", "onnxscript", "peft", "torchao", "trl"]

setup(
    name="modeling_gpt1",
    version="0.1.0",
    description="GPT-1 (Radford et al. 2018) for Hugging Face transformers",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["modeling_gpt1*"]),
    package_data={"modeling_gpt1": ["py.typed", "configs/*.json", "demo/*.csv"]},
    # The floors of torch and the Hugging Face libraries are the releases that the tests run on.
    install_requires=[
        "accelerate>=1.16,<2",
        "datasets>=5.2,<6",
        "evaluate>=0.4.6,<1",
        "filelock>=3.12",
        "huggingface_hub>=2.8,<3",
        "matplotlib>=3.8",
        "numpy>=2",
        "openpyxl>=3.1",
        "pyarrow>=21",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "tokenizers>=0.23.3",
        "torch>=2.13",
        "transformers>=5.27.1,<6",
    ],
    extras_require={"dev": TEST_TOOLS + ECOSYSTEM},
    entry_points={"console_scripts": ["gpt1 = modeling_gpt1.cli.main:main"]},
    classifiers=["Programming Language :: Python :: 3", "Topic :: Scientific/Engineering :: Artificial Intelligence"],
)
