import subprocess
import sys

if len(sys.argv) == 1:
    subprocess.run([sys.executable, "-I", __file__, "child"], check=True)
else:
    import torch

    print(torch.tensor(0.0).log().item())  # fault: op=log kind=pole
