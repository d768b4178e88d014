import sys

import pytest
from conftest import PROGRAMS


@pytest.mark.parametrize("model", ["distilgpt2", "whisper", "resnet"])
def test_a_real_model_is_silent_and_gives_the_same_bits(user, model):
    plain = user.call(sys.executable, PROGRAMS / "pretrained.py", model)
    assert plain.returncode == 0, plain.stderr
    recorded = user.run(PROGRAMS / "pretrained.py", model)
    assert recorded.returncode == 0, recorded.stderr
    assert recorded.stdout == plain.stdout
    assert user.why()["ops"] > 1000
