import torch

image = torch.rand(3, 4, 4)
image[1] = 0.5
for channel in image:
    channel.sub_(channel.mean())
    channel.div_(channel.std())  # fault: op=div_ cause=self\[0,.0\].=.0,.other.=.0
print(image.view(-1).max().item())
