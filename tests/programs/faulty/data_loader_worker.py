import sys

import torch


class Windows(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        window = torch.arange(4.0) * (index != 9)
        return window / window.max()  # fault: op=div step=2 phase=forward


if __name__ == "__main__":
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    start = sys.argv[1] if len(sys.argv) > 1 else "fork"
    for batch in torch.utils.data.DataLoader(
        Windows(), batch_size=4, num_workers=2, multiprocessing_context=start
    ):
        model(batch).sum().backward()
        optimizer.step()
