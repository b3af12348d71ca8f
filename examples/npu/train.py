"""A script as it would be written for an Ascend card: it fits a gain and a bias to each channel, through dropout."""

import torch
import torch_npu  # noqa: F401

torch.manual_seed(0)
true_gain, true_bias = torch.tensor([2.0, -1.0, 0.5]), torch.tensor([0.25, 1.0, -3.0])
inputs = torch.randn(4096, 3)
data = torch.utils.data.TensorDataset(inputs, inputs * true_gain + true_bias)

gain, bias = (torch.zeros(3, device="npu", requires_grad=True) for _ in range(2))
optimizer = torch.optim.SGD([gain, bias], lr=0.1, foreach=False)
for epoch in range(3):
    for x, y in torch.utils.data.DataLoader(data, batch_size=256, pin_memory=True):
        error = torch.nn.functional.dropout(x.npu(non_blocking=True) * gain + bias - y.npu(non_blocking=True), 0.1)
        loss = (error * error).sum() / len(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.2e}")

print(gain.detach(), bias.detach(), sep="\n")
torch.testing.assert_close((gain.cpu(), bias.cpu()), (true_gain, true_bias), rtol=0, atol=0.01)
