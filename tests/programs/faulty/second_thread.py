import threading

import torch


def work(start):
    for value in range(start, start - 300, -1):
        root = torch.full((8,), float(value)).sqrt()  # fault: op=sqrt
    print(root.sum().item())


threads = [threading.Thread(target=work, args=(start,)) for start in (900, 298, 700)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
