"""Takes log(0) in the third iteration. MINDSPORE_DUMP_CONFIG names the dump's settings."""

import mindspore
import numpy as np


class Entropy(mindspore.nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = mindspore.Parameter(mindspore.Tensor(np.ones((2, 3), np.float32)), name="w")

    def construct(self, p):
        weighted = p * self.w
        log = mindspore.ops.log(weighted)
        return -(weighted * log).sum()


mindspore.set_context(mode=mindspore.GRAPH_MODE)
mindspore.set_device("CPU")
entropy = Entropy()
for last in (0.5, 0.5, 0.0):
    print(entropy(mindspore.Tensor(np.array([[0.5, 0.25, last]] * 2, np.float32))))
