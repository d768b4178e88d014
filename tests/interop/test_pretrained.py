import sys

import huggingface_hub
import pytest
import safetensors.numpy
from conftest import PROGRAMS


@pytest.mark.parametrize("model", ["distilgpt2", "whisper", "resnet"])
def test_a_real_model_is_silent_and_gives_the_same_bits(user, model):
    plain = user.call(sys.executable, PROGRAMS / "pretrained.py", model)
    assert plain.returncode == 0, plain.stderr
    recorded = user.run(PROGRAMS / "pretrained.py", model)
    assert recorded.returncode == 0, recorded.stderr
    assert recorded.stdout == plain.stdout
    assert user.why()["ops"] > 1000


def test_real_weights_pass_and_a_planted_nan_is_located(user):
    path = huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    assert user.tensorblame("check", path).returncode == 0
    weights = safetensors.numpy.load_file(path)
    weights["h.7.mlp.c_fc.weight"][123, 2045] = float("nan")
    safetensors.numpy.save_file(weights, user.folder / "spoilt.safetensors")
    result = user.tensorblame("check", "spoilt.safetensors")
    assert result.returncode == 1
    assert "h.7.mlp.c_fc.weight" in result.stdout
    assert "[123, 2045]" in result.stdout
