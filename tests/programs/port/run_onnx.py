"""Runs a model on one input, and saves its first output: run_onnx.py MODEL INPUT.npy OUTPUT.npy."""

import sys

import numpy as np
import onnxruntime

model, source, target = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
np.save(target, session.run(None, {session.get_inputs()[0].name: np.load(source)})[0])
