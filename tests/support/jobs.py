"""Whole jobs of different kinds, in plain torch. None of them branches on a value.

`trials/whole_jobs.py` records what each needs on the null GPU.
"""

import gc

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

CARDS = ("t4", "a100-80gb")
JOBS = {}


def job(function):
    JOBS[function.__name__] = function


def peaks_of(name):
    """The most that was allocated, and the most that was reserved, in MiB."""
    with torch.device("cuda"):
        JOBS[name]()
    gc.collect()
    return torch.cuda.max_memory_allocated() >> 20, torch.cuda.max_memory_reserved() >> 20


def ids(*shape):
    return torch.zeros(shape, dtype=torch.long)


def train(optimizer, loss_of, autocast=None, steps=2):
    scaler = torch.amp.GradScaler(enabled=autocast is torch.float16)
    parameters = [weight for group in optimizer.param_groups for weight in group["params"]]
    for _ in range(steps):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        with torch.device("cpu"):  # where an optimizer usually keeps its count of steps
            scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


class Decoder(nn.Module):
    def __init__(self, width, heads, groups, norm=nn.RMSNorm, linear=nn.Linear, dropout=0.0):
        super().__init__()
        self.sizes, self.dropout = [heads, groups, groups], dropout
        self.first, self.second = norm(width), norm(width)
        self.qkv = linear(width, width // heads * sum(self.sizes))
        self.out, self.up = linear(width, width), linear(width, 6 * width)
        self.down = linear(3 * width, width)

    def forward(self, x, mask=None, cache=None):
        heads = self.qkv(self.first(x)).unflatten(-1, (sum(self.sizes), -1)).transpose(1, 2)
        query, key, value = heads.split(self.sizes, 1)
        query, key = (part * 0.5 + part.roll(part.shape[-1] // 2, -1) for part in (query, key))
        if cache is not None:
            pairs = zip(cache, (key, value), strict=False)
            cache[:] = key, value = [torch.cat(pair, 2) for pair in pairs] or (key, value)
        is_causal = mask is None and x.shape[1] > 1
        mixed = F.scaled_dot_product_attention(
            query, key, value, mask, self.dropout, is_causal, enable_gqa=True
        )
        x = x + F.dropout(self.out(mixed.transpose(1, 2).flatten(2)), self.dropout)
        gate, hidden = self.up(self.second(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * hidden)


def language_model(words, width, layers, *args, **kwargs):
    blocks = (Decoder(width, *args, **kwargs) for _ in range(layers))
    return nn.Sequential(nn.Embedding(words, width), *blocks, nn.Linear(width, words, bias=False))


def next_token_loss(logits, tokens):
    return F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), tokens[:, 1:].flatten())


@job
def gpt_under_autocast():
    model = language_model(50257, 768, 4, 12, 12, nn.LayerNorm, dropout=0.1)
    model[-1].weight, tokens = model[0].weight, ids(8, 1024)
    optimizer = torch.optim.AdamW(model.parameters())
    train(optimizer, lambda: next_token_loss(model(tokens), tokens), torch.bfloat16)


@job
def llama_with_padding_and_checkpoints():
    model, tokens = language_model(8000, 2048, 3, 32, 8).bfloat16(), ids(4, 2047)

    def loss():
        mask = torch.ones(2047, 2047, dtype=torch.bool).tril() & (tokens >= 0)[:, None, None]
        x = model[0](tokens)
        for block in model[1:-1]:
            x = checkpoint(block, x, mask, use_reentrant=False)
        return next_token_loss(model[-1](x), tokens)

    train(torch.optim.AdamW(model.parameters(), fused=True), loss)


class LoRA(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.frozen = nn.Linear(inputs, outputs, dtype=torch.float16).requires_grad_(False)
        self.adapter = nn.Sequential(
            nn.Dropout(0.05), nn.Linear(inputs, 16), nn.Linear(16, outputs)
        )

    def forward(self, x):
        return self.frozen(x) + self.adapter(x) * 2


@job
def lora_with_a_scaler():
    model, tokens = language_model(32000, 3200, 2, 32, 32, linear=LoRA), ids(2, 1500)
    model[0].requires_grad_(False)
    model[-1].requires_grad_(False)
    optimizer = torch.optim.Adam(weight for weight in model.parameters() if weight.requires_grad)
    train(optimizer, lambda: next_token_loss(model(tokens), tokens), torch.float16)


@job
@torch.inference_mode()
def sampling_with_a_cache():
    model, tokens = language_model(128256, 1024, 3, 16, 4).half(), ids(192, 200)
    caches = [[] for _ in model[1:-1]]
    for _ in range(3):
        x = model[0](tokens)
        for block, cache in zip(model[1:-1], caches, strict=True):
            x = block(x, cache=cache)
        logits, order = model[-1](x[:, -1]).float().sort(descending=True)
        logits = logits.masked_fill(logits.softmax(-1).cumsum(-1) > 0.9, -torch.inf)
        tokens = order.gather(1, torch.multinomial(logits.softmax(-1), 1))


@job
def vision_transformer():
    layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    model = nn.ModuleList([nn.Conv2d(3, 768, 16, 16), nn.TransformerEncoder(layer, 3)])
    images = torch.empty(96, 3, 224, 224)

    def loss():
        features = model[1](model[0](images).flatten(2).mT).mean(1)
        return F.cross_entropy(features, ids(96), label_smoothing=0.1)

    train(torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=1e-4), loss)


@job
def translation():
    words, model = nn.Embedding(37000, 512), nn.Transformer(512, 8, 2, 2)
    source, target = ids(250, 48), ids(230, 48)

    def loss():
        masks = {"src_key_padding_mask": source.T == 1, "memory_key_padding_mask": source.T == 1}
        causal = torch.ones(230, 230, dtype=torch.bool).triu(1)
        x = model(words(source), words(target), tgt_mask=causal, tgt_is_causal=True, **masks)
        return F.cross_entropy((x @ words.weight.T).permute(1, 2, 0), target.T, ignore_index=1)

    train(torch.optim.Adafactor([*words.parameters(), *model.parameters()]), loss, torch.float16)


@job
def mobile_convnet():
    layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.MaxPool2d(3, 1, 1)]
    for width in (32, 64, 128, 256):
        layers += [nn.Conv2d(width, width, 3, 1, 1, groups=width), nn.BatchNorm2d(width)]
        layers += [nn.Hardswish(), nn.Conv2d(width, 2 * width, 3, 2, 1, bias=False)]
        layers += [nn.BatchNorm2d(2 * width), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    model = model.to(memory_format=torch.channels_last)
    images = torch.empty(256, 3, 224, 224, memory_format=torch.channels_last)
    optimizer = torch.optim.RMSprop(model.parameters())
    train(optimizer, lambda: F.cross_entropy(model(images), ids(256)), torch.float16)


@job
def unet_that_keeps_its_losses():
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, 1, 1), nn.GroupNorm(8, outputs), nn.SiLU()
        )

    parts = nn.ModuleList([block(16, 64), block(64, 128), block(192, 64)])
    parts.extend([nn.ConvTranspose2d(64, 16, 3, 1, 1), nn.MultiheadAttention(128, 2)])
    images, losses = torch.empty(16, 16, 128, 128), []

    def loss():
        high = parts[0](images + (noise := torch.randn_like(images)))
        low = parts[1](F.avg_pool2d(high, 4))
        cells = low.flatten(2).permute(2, 0, 1)
        low = low + parts[4](cells, cells, cells)[0].permute(1, 2, 0).reshape(low.shape)
        low = F.interpolate(low, scale_factor=4, mode="bilinear")
        losses.append(F.mse_loss(parts[3](parts[2](torch.cat([high, low], 1))), noise))
        return losses[-1]

    train(torch.optim.Adam(parts.parameters(), foreach=False), loss, steps=5)


@job
def recommender():
    items, history = nn.Embedding(400_000, 128), nn.EmbeddingBag(200_000, 128)
    top = nn.Sequential(
        nn.Linear(26 * 26, 1024), nn.BatchNorm1d(1024), nn.PReLU(), nn.Linear(1024, 1)
    )

    def loss():
        features = torch.cat([items(ids(65536, 25)), history(ids(65536, 50))[:, None]], 1)
        scores = top(features.bmm(features.mT).flatten(1))
        return F.binary_cross_entropy_with_logits(scores, torch.ones_like(scores))

    with torch.device("cpu"):
        optimizer = torch.optim.Adagrad(nn.ModuleList([items, history, top]).parameters())
    train(optimizer, loss)


@job
def graph_network():
    layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(2))
    nodes, (sources, targets) = torch.empty(300_000, 64), ids(2, 4_000_000)

    def loss():
        x = nodes
        for layer in layers:
            x = layer(x)
            weights = F.leaky_relu((x[sources] * x[targets]).sum(-1)).exp()
            totals = weights.new_zeros(len(x)).index_add(0, targets, weights)
            messages = x[sources] * (weights / totals[targets])[:, None]
            x = F.elu(torch.zeros_like(x).scatter_add(0, targets[:, None].expand(-1, 64), messages))
        return F.nll_loss(x.log_softmax(-1), ids(len(x)))

    train(torch.optim.Adam(layers.parameters()), loss)


@job
def critic_with_a_gradient_penalty():
    critic = nn.Sequential(
        nn.Linear(4096, 2048), nn.LayerNorm(2048), nn.GELU(), nn.Linear(2048, 256)
    )
    real, fake = torch.empty(2, 8192, 4096)

    def loss():
        mixed = torch.lerp(real, fake, torch.rand(8192, 1)).requires_grad_()
        [slope] = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        first, second = F.normalize(critic(real)), F.normalize(critic(fake))
        contrast = (first @ second.T / 0.07).logsumexp(0).mean() + torch.cdist(first, second).mean()
        return contrast + (slope.norm(dim=1) - 1).square().mean()

    train(torch.optim.NAdam(critic.parameters()), loss)


@job
def lstm_without_cudnn():
    with torch.backends.cudnn.flags(enabled=False):
        words, lstm = nn.Embedding(10000, 1024), nn.LSTM(1024, 1024, 2, dropout=0.3)
        tokens = ids(20, 1024)

        def loss():
            logits = F.linear(lstm(words(tokens))[0], words.weight)
            return F.cross_entropy(logits.flatten(0, 1), tokens.flatten())

        train(torch.optim.SGD([*words.parameters(), *lstm.parameters()]), loss)
