"""Records whisper-tiny's encoder as `ref`, and its ONNX exports as `good` and `bad`.

The bad one approximates GELU with tanh, in layer 1 alone.
"""

import numpy as np
import onnx
import onnxruntime
import torch
from transformers import WhisperFeatureExtractor, WhisperModel

import tensorblame

NAME = "openai/whisper-tiny"
seconds = np.arange(48_000) / 16_000
chirp = np.sin(2 * np.pi * (200 + 300 * seconds) * seconds)
extract = WhisperFeatureExtractor.from_pretrained(NAME)
features = extract(chirp, sampling_rate=16_000, return_tensors="pt").input_features
encoder = WhisperModel.from_pretrained(NAME).encoder.eval()

with tensorblame.record("ref", level="values"), torch.no_grad():
    encoder(features).last_hidden_state.numpy()

model = torch.onnx.export(encoder, (features,), opset_version=20, verbose=False).model_proto
for name in "good", "bad":
    if name == "bad":
        gelu = [node for node in model.graph.node if node.op_type == "Gelu"][3]
        del gelu.attribute[:]
        gelu.attribute.append(onnx.helper.make_attribute("approximate", "tanh"))
        print(gelu.name)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    with tensorblame.record(name, level="values"):
        session.run(None, {model.graph.input[0].name: features.numpy()})
