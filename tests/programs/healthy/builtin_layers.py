"""Attention, recurrence and CTC keep -Inf in what they save for backward."""

import torch
import torch.nn as nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
encoder, recurrent = nn.TransformerEncoder(layer, 2), nn.LSTM(16, 8, batch_first=True)
optimizer = torch.optim.Adam([*encoder.parameters(), *recurrent.parameters()])
padding = torch.arange(6) >= torch.tensor([[6], [4]])
future = nn.Transformer.generate_square_subsequent_mask(6).isinf()
for _ in range(3):
    hidden = encoder(torch.randn(2, 6, 16), mask=future, src_key_padding_mask=padding)
    scores = recurrent(hidden)[0].log_softmax(dim=-1).transpose(0, 1)
    loss = nn.functional.ctc_loss(scores, torch.tensor([[1, 2], [3, 3]]), [6, 4], [2, 2])
    loss.backward()
    nn.utils.clip_grad_norm_(encoder.parameters(), 1.0, norm_type=float("inf"))
    optimizer.step()
with torch.no_grad():
    print(encoder.eval()(torch.randn(2, 6, 16), src_key_padding_mask=padding).sum().item())
