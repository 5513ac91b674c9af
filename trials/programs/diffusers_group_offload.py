"""diffusers' leaf-level group offloading, which prefetches weights on a second stream."""

import os

import torch
from diffusers import UNet2DModel

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=8,
    block_out_channels=(8, 16),
    layers_per_block=1,
    norm_num_groups=4,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
).eval()
x = torch.randn(2, 3, 8, 8)

with torch.no_grad():
    expected = unet(x, 10).sample
    if device == "cuda":
        unet.enable_group_offload(torch.device(device), offload_type="leaf_level", use_stream=True)
    # The first call records the order of the layers. Only later calls prefetch.
    results = [unet(x.to(device), 10).sample for _ in range(3)]

assert unet.conv_out.weight.device.type == "cpu"
for result in results:
    assert result.device.type == device
    if "NO_VALUES" not in os.environ:
        torch.testing.assert_close(result.cpu(), expected, atol=1e-2, rtol=1e-2)
