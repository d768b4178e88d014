"""Plants one bug in an ONNX GPT-2, and prints the names of the nodes that may be blamed for it."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

source, target, bug = sys.argv[1:]
model = onnx.load(source)
weights = {tensor.name: tensor for tensor in model.graph.initializer}


def nth(op, index):
    return [node for node in model.graph.node if node.op_type == op][index]


def set_attribute(node, name, **value):
    (attribute,) = (x for x in node.attribute if x.name == name)
    attribute.MergeFrom(onnx.AttributeProto(**value))


if bug == "epsilon":
    node = nth("LayerNormalization", 0)
    set_attribute(node, "epsilon", f=1e-6)
elif bug == "softmax_axis":
    node = nth("Softmax", 7)
    set_attribute(node, "axis", i=2)
elif bug == "transposed":
    node = nth("Gemm", 4 * 3 + 1)
    weight = weights[node.input[1]]
    values = np.ascontiguousarray(numpy_helper.to_array(weight).T)
    weight.CopyFrom(numpy_helper.from_array(values, weight.name))
elif bug == "residual":
    norm = nth("LayerNormalization", 2 * 9 + 1)
    node = next(x for x in model.graph.node if x.op_type == "Add" and norm.input[0] in x.input)
    node.input[list(node.input).index(norm.input[0])] = norm.output[0]
onnx.save(model, target)
print(node.name)
