"""A diffusers UNet that trains with DDPMScheduler and then samples with DDIMScheduler."""

import os

import torch
from diffusers import DDIMScheduler, DDPMScheduler, UNet2DModel

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=8,
    block_out_channels=(8, 16),
    layers_per_block=1,
    norm_num_groups=4,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
).to(device)
scheduler = DDPMScheduler(num_train_timesteps=100)
optimizer = torch.optim.AdamW(unet.parameters(), lr=2e-3)
images = torch.rand(4, 3, 8, 8, device=device)
noise = torch.randn_like(images)
times = torch.randint(100, (4,), device=device)

losses = []
for _ in range(4):
    optimizer.zero_grad()
    prediction = unet(scheduler.add_noise(images, noise, times), times).sample
    loss = torch.nn.functional.mse_loss(prediction, noise)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

sampler = DDIMScheduler.from_config(scheduler.config)
sampler.set_timesteps(3, device=device)
sample = torch.randn(1, 3, 8, 8, device=device, generator=torch.Generator(device).manual_seed(0))
with torch.no_grad():
    for time in sampler.timesteps:
        sample = sampler.step(unet(sample, time).sample, time, sample).prev_sample

assert sample.device.type == device and sample.isfinite().all()
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
