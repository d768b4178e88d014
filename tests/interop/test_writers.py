"""Files from writers that are too large to install for every test run."""

import h5py
import lightning
import msgpack
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint


class Job(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 1)
        self.scale = torch.nn.Parameter(torch.tensor(1.0))

    def training_step(self, batch):
        return self.scale * self.fc(batch).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("waits_for_a_score", [False, True])
def test_a_lightning_checkpoint_is_healthy_until_a_weight_is_not(user, waits_for_a_score):
    callbacks = [ModelCheckpoint(mode="max"), EarlyStopping("absent", strict=False)]
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        default_root_dir=user.folder,
        callbacks=callbacks if waits_for_a_score else None,
    )
    trainer.fit(job := Job(), torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4))
    report = user.json("check", next(user.folder.rglob("*.ckpt")))
    assert report["status"] == 0
    assert any(hit["tensor"].endswith("kth_value") for hit in report["hits"])
    assert user.tensorblame("check", ".").returncode == 0
    job.scale.data.fill_(float("inf"))
    trainer.save_checkpoint(user.folder / "broken.ckpt")
    errors = [hit for hit in user.json("check", "broken.ckpt")["hits"] if hit["severity"] != "info"]
    assert [hit["tensor"] for hit in errors] == ["state_dict.scale"]


def test_hdf5_and_messagepack_are_named(user):
    with h5py.File(user.folder / "a.bin", "w") as file:
        file["w"] = np.ones(3)
    assert "this is HDF5" in user.tensorblame("check", "a.bin").stderr
    (user.folder / "b.bin").write_bytes(msgpack.packb({"params": {"w": b"\0" * 4}}))
    assert "this is MessagePack" in user.tensorblame("check", "b.bin").stderr
