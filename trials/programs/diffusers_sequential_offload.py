"""A diffusers pipeline with enable_sequential_cpu_offload."""

import os

import torch
from accelerate import cpu_offload
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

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
pipe = DDIMPipeline(unet, DDIMScheduler(num_train_timesteps=100))
pipe.set_progress_bar_config(disable=True)


def draw() -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.tensor(pipe(generator=generator, num_inference_steps=3, output_type="np").images)


expected = draw()
devices = set()
unet.conv_out.register_forward_hook(lambda module, args, output: devices.add(output.device.type))
if device == "cuda":
    pipe.enable_sequential_cpu_offload()
else:
    cpu_offload(unet, torch.device("cpu"))  # The pipeline's method does not work on a CPU.
result = draw()

assert unet.conv_out.weight.is_meta
assert devices == {device}
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(result, expected, atol=1e-2, rtol=1e-2)
