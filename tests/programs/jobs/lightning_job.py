"""lightning_job.py healthy|faulty: a tiny GPT-2 under Lightning, in bf16 with accumulation."""

import sys
import tempfile

import lightning
import torch
from transformers import GPT2Config, GPT2LMHeadModel

faulty = sys.argv[1] == "faulty"
losses = []


class Job(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = GPT2LMHeadModel(
            GPT2Config(
                vocab_size=50, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
            )
        )

    def loss(self, batch):
        ids, mask = batch
        return self.model(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss

    def training_step(self, batch):
        loss = self.loss(batch)
        if faulty and self.global_step == 3:
            loss = loss + (-loss).log()  # fault
        losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


lightning.seed_everything(0)
data = [(torch.randint(1, 50, (8,)), (torch.arange(8) < 4 + i % 5).long()) for i in range(24)]
loader = torch.utils.data.DataLoader(data, batch_size=4)
with tempfile.TemporaryDirectory() as folder:
    lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        accumulate_grad_batches=2,
        gradient_clip_val=1.0,
        max_epochs=2,
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(monitor="val_loss"),
            lightning.pytorch.callbacks.EarlyStopping("val_loss"),
        ],
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Job(), loader, loader)
print("losses", losses)
