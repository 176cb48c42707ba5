from pathlib import Path

import pytest

from modeling_gpt1.loading.names import locate


@pytest.mark.parametrize("name", ["./absent", "~/absent", "/absent", "out/absent/model", Path("user/model")], ids=str)
def test_a_missing_folder_is_not_taken_for_a_hub_id(name):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        locate(name)


def test_a_hub_id_and_a_checkpoint_pass(base):
    assert locate("user/model") == "user/model"
    assert locate(base) == str(base)


def test_a_folder_without_a_model_is_refused_under_its_flag(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"--tokenizer: .* has no config\.json"):
        locate(tmp_path, "--tokenizer")
