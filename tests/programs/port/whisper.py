"""Writes whisper-tiny in whisper.cpp's format as model.bin, and a chirp as sound.wav."""

import struct
import wave

import numpy as np
from transformers import AutoProcessor, WhisperModel
from transformers.convert_slow_tokenizer import bytes_to_unicode

NAME = "openai/whisper-tiny"
TEXT_TOKENS = 50257
RENAMES = [
    ("layers", "blocks"),
    ("self_attn_layer_norm", "attn_ln"),
    ("encoder_attn_layer_norm", "cross_attn_ln"),
    ("final_layer_norm", "mlp_ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
    ("embed_positions.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
    ("encoder.layer_norm", "encoder.ln_post"),
    ("decoder.layer_norm", "decoder.ln"),
]


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


model, processor = WhisperModel.from_pretrained(NAME), AutoProcessor.from_pretrained(NAME)
config = model.config
byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
with open("model.bin", "wb") as file:
    stack = config.d_model, config.encoder_attention_heads, config.encoder_layers
    file.write(integers(0x67676D6C, config.vocab_size, config.max_source_positions, *stack))
    file.write(integers(config.max_target_positions, *stack, config.num_mel_bins, 1))
    filters = processor.feature_extractor.mel_filters.T.astype("<f4")
    file.write(integers(*filters.shape) + filters.tobytes() + integers(TEXT_TOKENS))
    for token in processor.tokenizer.convert_ids_to_tokens(list(range(TEXT_TOKENS))):
        file.write(integers(len(token)) + bytes(byte_of[character] for character in token))
    for name, weight in model.state_dict().items():
        for theirs, ours in RENAMES:
            name = name.replace(theirs, ours)
        is_half = weight.ndim > 1 and "positional" not in name
        values = weight.numpy().astype("<f2" if is_half else "<f4")
        if "conv" in name and values.ndim == 1:
            values = values[:, None]
        file.write(integers(values.ndim, len(name), is_half, *values.shape[::-1]))
        file.write(name.encode() + values.tobytes())

with wave.open("sound.wav", "wb") as sound:
    sound.setparams((1, 2, 16000, 0, "NONE", ""))
    seconds = np.arange(32000) / 16000
    sound.writeframes((9000 * np.sin(900 * seconds * (1 + seconds))).astype("<i2").tobytes())
