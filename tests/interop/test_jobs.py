"""Whole jobs, as users run them."""

import sys

import nbformat
import pytest
from conftest import PROGRAMS
from nbclient import NotebookClient

JOBS = PROGRAMS / "jobs"


@pytest.mark.parametrize("job", ["trainer.py", "lightning_job.py"])
def test_fine_tuning(user, job):
    healthy = user.run(JOBS / job, "healthy")
    plain = user.call(sys.executable, JOBS / job, "healthy")
    assert healthy.returncode == 0, healthy.stderr
    assert healthy.stdout.splitlines()[-1] == plain.stdout.splitlines()[-1]
    user.run(JOBS / job, "faulty")
    (fault,) = user.why()["faults"]
    assert (fault["source"].endswith("# fault"), fault["step"]) == (True, 3)


def test_a_pytest_suite(user):
    suite = """
        import torch
        def test_nan_is_expected():
            assert torch.tensor(-1.0).sqrt().isnan()
        def test_passes_on_a_nan():
            assert torch.tensor(-1.0).log().item() != 0
    """
    result = user.tensorblame(
        "run", "--", sys.executable, "-m", "pytest", user.write(suite, "test_it.py")
    )
    assert ("2 passed" in result.stdout, result.returncode) == (True, 1)
    assert [fault["op"] for fault in user.why()["faults"]] == ["aten::log"]


def test_a_notebook_shows_the_verdict_with_its_line(user):
    cells = [
        "import tensorblame, torch",
        "with tensorblame.record() as recording:\n    torch.tensor(-1.0).sqrt().item()",
        "recording",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, resources={"metadata": {"path": user.folder}}).execute()
    shown = notebook.cells[-1].outputs[0].data["text/html"]
    assert "born in sqrt" in shown
    assert "torch.tensor(-1.0).sqrt().item()" in shown


def test_flan_t5_is_foreseen_to_overflow_float16(user):
    source = """
        import torch, transformers
        name = "google/flan-t5-base"
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
        text = "translate English to German: The house is wonderful."
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model.generate(**tokenizer(text, return_tensors="pt"))
    """
    assert user.run(source).returncode == 0
    assert user.why()["unobserved"] == []
    assert user.json("check")["casts"][0]["tensor"].endswith(".layer.1.DenseReluDense.wo")


def test_whisper_against_its_onnx_export(user):
    result = user.call(sys.executable, PROGRAMS / "port" / "whisper_onnx.py")
    assert result.returncode == 0, result.stderr
    assert user.json("diff", "ref", "good")["verdict"] == "noise"
    assert (
        user.json("diff", "ref", "bad")["first"]["candidate"]["name"] == result.stdout.split()[-1]
    )
