"""trainer.py healthy|faulty: a tiny BERT under the Trainer, in bf16 with accumulation."""

import sys
import tempfile

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

faulty = sys.argv[1] == "faulty"


class RegularisedTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        output = model(**inputs)
        spread = output.logits.square().mean()
        if faulty and self.state.global_step == 3:
            spread = (spread - spread.detach()).sqrt()  # fault
        return output.loss + 0.01 * spread


set_seed(0)
config = BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32
)
data = [
    {
        "input_ids": torch.randint(1, 50, (8,)),
        "attention_mask": (torch.arange(8) < 4 + i % 5).long(),
        "labels": i % 2,
    }
    for i in range(48)
]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        bf16=True,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=6,
        logging_steps=1,
        save_steps=3,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = RegularisedTrainer(
        BertForSequenceClassification(config), arguments, train_dataset=data
    )
    trainer.train()
print("losses", [entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
