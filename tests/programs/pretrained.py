"""Fine-tunes a pretrained model for a few steps, generates, and prints a hash of every result."""

import hashlib
import sys

import torch

torch.manual_seed(0)
digest = hashlib.sha256()


def note(tensor):
    digest.update(tensor.detach().contiguous().numpy().tobytes())


def fine_tune(model, compute_loss):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)
    for _ in range(2):
        loss = compute_loss()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        note(loss)
    for tensor in model.eval().state_dict().values():
        note(tensor)


def distilgpt2():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    batch = tokenizer(["A NaN is born when", "Masks"], padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    fine_tune(model, lambda: model(**batch, labels=labels).loss)
    note(model.generate(**batch, max_new_tokens=8, do_sample=True, top_k=20, top_p=0.9))
    note(model.generate(**batch, max_new_tokens=8, num_beams=3, no_repeat_ngram_size=2))


def whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = torch.sin(torch.arange(16000) * 0.1).numpy()
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    labels = processor.tokenizer("a steady tone", return_tensors="pt").input_ids
    fine_tune(model, lambda: model(features, labels=labels).loss)
    note(model.generate(features, max_new_tokens=8))
    note(model.generate(features, max_new_tokens=8, return_timestamps=True))


def resnet():
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    images, classes = torch.randn(4, 3, 128, 128), torch.arange(4)
    fine_tune(model, lambda: torch.nn.functional.cross_entropy(model(images), classes))
    with torch.inference_mode():
        note(model(images).softmax(dim=-1))


{"distilgpt2": distilgpt2, "whisper": whisper, "resnet": resnet}[sys.argv[1]]()
print(digest.hexdigest())
