"""Calls that torch's databases lack: everyday sizes, autocast, layouts, and each kind of card."""

from collections.abc import Iterator

BF, HALF, LONG, BOOL = (f"dtype=torch.{name}" for name in ("bfloat16", "float16", "long", "bool"))
LAST = "order=(0, 2, 3, 1)"  # channels_last
AUTOCAST = "torch.autocast('cuda', torch.bfloat16)"
NO_CUDNN = "torch.backends.cudnn.flags(enabled=False)"
LOGITS, HALF_LOGITS, LABELS = "x(4096, 32000)", f"x(4096, 32000, {BF})", f"x(4096, {LONG})"
HIDDEN, IMAGES = "x(8, 2048, 2048)", "x(32, 128, 96, 96)"
LAST_IMAGES = f"x(32, 128, 96, 96, {LAST})"
SHIFTED = "x(4, 1025, 32000)[:, :-1].detach().requires_grad_()"
GAPS = "x(4096, 8192)[:, ::2].detach().requires_grad_()"


def _attention(
    dtype: str = BF,
    *,
    batch: int = 2,
    groups: int = 32,
    length: int = 2048,
    keys: int = 0,
    width: int = 128,
    mask: str = "",
    options: str = "",
    grad: bool = True,
    order: str = "(0, 2, 1, 3)",
) -> str:
    keys = keys or length
    operands = [
        f"x({batch}, {heads}, {rows}, {width}, {dtype}, order={order}, grad={grad})"
        for heads, rows in ((32, length), (groups, keys), (groups, keys))
    ]
    operands += [f"x({batch}, 1, {length}, {keys}, {mask})"] if mask else []
    operands += ["enable_gqa=True"] if groups != 32 else []
    return f"F.scaled_dot_product_attention({', '.join(filter(None, [*operands, options]))})"


def attention_calls() -> Iterator[str]:
    causal, fixed = "is_causal=True", ", grad=False"
    for dtype in (BF, HALF, "dtype=torch.float32"):
        yield _attention(dtype, options=causal)
        yield _attention(dtype, groups=8, options=causal)
        yield _attention(dtype, mask=BOOL)
        yield _attention(dtype, groups=8, mask=BOOL)
        yield _attention(dtype, length=2047, mask=BOOL)
        yield _attention(dtype, length=2047, mask=dtype + fixed)
        yield _attention(dtype, mask=dtype)
        yield _attention(dtype, width=100, options=causal)
        yield _attention(dtype, width=100, mask=BOOL)
        yield _attention(dtype, width=64, batch=16, length=512, options="dropout_p=0.1")
        yield _attention(dtype, width=80, batch=16, length=577)
        yield _attention(dtype, width=208, options=causal)
        yield _attention(dtype, width=256, options=f"{causal}, dropout_p=0.1")
        yield _attention(dtype, width=512, batch=1)
        yield _attention(dtype, length=4096, keys=77, width=40)
        yield _attention(dtype, length=1024, keys=4096, options=causal)
        yield _attention(dtype, length=1, keys=32768, batch=1, groups=8, grad=False)
        yield _attention(dtype, length=1, keys=8192, groups=8, mask=BOOL, grad=False)
        yield _attention(dtype, groups=1, options=causal)
        yield _attention(dtype, order="None", options=causal)
        yield _attention(dtype, order="None", mask=BOOL)
        yield _attention(dtype, grad=False, mask=BOOL)
        yield (
            _attention(dtype, options=causal).replace("F.s", "summed(F.s").replace("ion(", "ion)(")
        )
    yield f"F.scaled_dot_product_attention({', '.join([f'x(32, 2048, 64, {HALF})'] * 3)})"
    yield _attention(HALF, order="(0, 1, 3, 2)")


def _transformer(kind: str, *inputs: str, more: str = "") -> str:
    return f"module(nn.{kind}, 1024, 16, batch_first=True{more})({', '.join(inputs)})"


def other_calls() -> Iterator[tuple[str, str]]:
    """Each with the name of its operator or module in the databases."""
    tokens = "x(16, 1024, 1024)"
    by_name = {
        "nn.functional.cross_entropy": [
            f"F.cross_entropy({LOGITS}, {LABELS})",
            f"F.cross_entropy({HALF_LOGITS}, {LABELS})",
            f"under({AUTOCAST}, F.cross_entropy)({HALF_LOGITS}, {LABELS})",
            f"F.cross_entropy(x(4, 32000, 1024, order=(0, 2, 1)), x(4, 1024, {LONG}))",
            f"F.cross_entropy({LOGITS}, {LABELS}, label_smoothing=0.1)",
            f"F.cross_entropy({LOGITS}, x(4096, 32000, grad=False))",
            f"F.cross_entropy(x(8, 21, 512, 512), x(8, 512, 512, {LONG}))",
        ],
        "log_softmax": [
            f"torch.log_softmax({SHIFTED}, -1)",
            f"under({AUTOCAST}, torch.log_softmax)({HALF_LOGITS}, -1)",
            f"torch.log_softmax(x(4096, 32000, {HALF}), -1, dtype=torch.float32)",
        ],
        "softmax": [
            f"torch.softmax({HALF_LOGITS}, -1, dtype=torch.float32)",
            f"torch.softmax(x(4096, 32000, {HALF}), -1, dtype=torch.float32)",
            f"under(torch.autocast('cuda'), torch.softmax)(x(4096, 32000, {HALF}), -1)",
            f"summed(torch.softmax)({LOGITS}, -1)",
        ],
        "sum": [
            f"torch.sum({HALF_LOGITS}, -1, dtype=torch.float32)",
            f"torch.sum(x(4096, 32000, {BOOL}))",
            "torch.sum(x(4096, 32000, dtype=torch.int32), 1)",
            "torch.sum(x(16384, 768), 0)",
            f"torch.sum(x(16384, 3072, {BF}), 0)",
            "torch.sum(x(65536, 4096), 0)",
            "torch.sum(x(131072, 1023), 0)",
            f"torch.sum({IMAGES}, (0, 2, 3))",
            f"torch.sum({LAST_IMAGES}, (0, 2, 3))",
            f"torch.sum(x(32768, 50304, {BF}), 0)",
        ],
        "mean": [f"torch.mean({HIDDEN}, 1)", f"torch.mean({HALF_LOGITS}, dtype=torch.float32)"],
        "var": [f"torch.var({HIDDEN}, (0, 1))", f"torch.var({HALF_LOGITS}, 0)"],
        "sort": [
            "torch.sort(x(256, 131072), descending=True)",
            f"torch.sort(x(1, 33554432, {BF}))",
            "torch.sort(x(33554432))",
            f"torch.sort(x(33554432, {LONG}), stable=True)",
            "torch.sort(x(16, 2097152))",
            f"torch.sort({HALF_LOGITS})",
            "torch.sort(x(65536, 512))",
            f"torch.sort({LOGITS}, 0)",
        ],
        "topk": [f"torch.topk({LOGITS}, 50)", "torch.topk(x(33554432), 3000000)"],
        "cumsum": [f"torch.cumsum(x(4096, 32000, {BOOL}), -1)", f"torch.cumsum({LOGITS}, -1)"],
        "multinomial": [f"torch.multinomial({LOGITS}, 1)", f"torch.multinomial({LOGITS}, 5, True)"],
        "randperm": ["torch.randperm(33554432, device='cuda')"],
        "nn.functional.mse_loss": [
            f"F.mse_loss({LOGITS}, {LOGITS})",
            f"under({AUTOCAST}, F.mse_loss)({HALF_LOGITS}, x(4096, 32000, grad=False))",
            f"F.mse_loss({HALF_LOGITS}, x(4096, 32000, grad=False))",
        ],
        "nn.functional.binary_cross_entropy_with_logits": [
            f"F.binary_cross_entropy_with_logits({LOGITS}, x(4096, 32000, grad=False))",
        ],
        "__getitem__": [
            f"Tensor.__getitem__(x(262144, 128), x(1048576, {LONG}))",
            f"Tensor.__getitem__({LOGITS}, ({LABELS}, {LABELS}))",
            f"Tensor.__getitem__({HIDDEN}, (slice(None), x(1024, {LONG})))",
            "Tensor.__getitem__(x(1048576), x(16777216, dtype=torch.int32))",
        ],
        "index_put": [
            f"Tensor.index_put_(x(1048576, grad=False), (x(16777216, {LONG}),), x(16777216), True)",
        ],
        "nn.functional.embedding": [
            f"F.embedding(x(8, 4096, {LONG}), x(128256, 4096, {BF}))",
            f"F.embedding(x(64, 1024, {LONG}), x(50304, 768))",
            f"F.embedding(x(2, 1024, {LONG}), x(50304, 768))",
            f"F.embedding(x(32, 512, {LONG}), x(2, 768))",
            f"summed(F.embedding)(x(64, 1024, {LONG}), x(50304, 768))",
        ],
        "nn.functional.linear": [
            "summed(F.linear)(x(8192, 1024), x(32768, 1024))",
            f"F.linear({HIDDEN}, x(8192, 2048), x(8192))",
            "F.linear(x(2048, 8, 2048, order=(1, 0, 2)), x(8192, 2048), x(8192))",
            f"under({AUTOCAST}, F.linear)({HIDDEN}, x(8192, 2048), x(8192))",
            f"F.linear({GAPS}, x(4096, 4096))",
        ],
        "matmul": [
            "torch.matmul(x(8, 16, 1024, 64, order=(0, 2, 1, 3)), x(8, 16, 64, 1024))",
            "torch.matmul(x(64, 4096, 256)[..., ::2], x(64, 128, 64))",
            "torch.matmul(x(4096, 512), x(16, 512, 1024))",
        ],
        "nn.functional.layer_norm": [
            f"F.layer_norm({HIDDEN}, (2048,), x(2048), x(2048))",
            f"under({AUTOCAST}, F.layer_norm)(x(8, 2048, 2048, {BF}), (2048,), x(2048), x(2048))",
            "F.layer_norm(x(32, 96, 96, 128, order=(0, 3, 1, 2)), (128,), x(128), x(128))",
        ],
        "nn.functional.rms_norm": [
            f"F.rms_norm(x(8, 2048, 2048, {BF}), (2048,), x(2048, {BF}))",
            f"F.rms_norm(x(8, 2048, 2048, {BF}), (2048,), x(2048))",
            f"under({AUTOCAST}, F.rms_norm)(x(8, 2048, 2048, {BF}), (2048,), x(2048))",
        ],
        "nn.BatchNorm2d": [
            call
            for norm in ("module(nn.BatchNorm2d, 128)", "module(nn.BatchNorm2d, 128).eval()")
            for function in (norm, f"under({NO_CUDNN}, {norm})", f"summed({norm})")
            for images in (IMAGES, LAST_IMAGES, f"x(32, 128, 96, 96, {BF})", f"{IMAGES}.mT")
            for call in [f"{function}({images})"]
        ],
        "nn.GroupNorm": [f"module(nn.GroupNorm, 32, 128)({LAST_IMAGES})"],
        "nn.functional.max_pool2d": [
            f"summed(F.max_pool2d)({IMAGES}, 2)",
            f"F.max_pool2d({LAST_IMAGES}, 3, 2, 1)",
        ],
        "nn.functional.avg_pool2d": [f"F.avg_pool2d({LAST_IMAGES}, 2)"],
        "nn.functional.adaptive_avg_pool2d": [
            f"F.adaptive_avg_pool2d({LAST_IMAGES}, {size})" for size in (1, 7)
        ],
        "nn.functional.interpolate.bilinear": [
            f"F.interpolate({images}, scale_factor=2, mode='bilinear')"
            for images in (IMAGES, LAST_IMAGES, f"x(32, 128, 96, 96, {BF})")
        ],
        "nn.functional.interpolate.nearest": [
            f"F.interpolate({images}, scale_factor=2)" for images in (IMAGES, LAST_IMAGES)
        ],
        "nn.functional.dropout": [f"summed(F.dropout)({LOGITS}, 0.1)", f"F.dropout({GAPS}, 0.1)"],
        "cdist": ["torch.cdist(x(8192, 512), x(8192, 512))"],
        "add": [
            f"torch.add({HALF_LOGITS}, {LOGITS})",
            f"torch.add({HIDDEN}, x(2048))",
            f"(lambda h: (lambda g: g * 2 + g * 3)(h * 1))({LOGITS})",
            f"(lambda h: (lambda g: g.sin() + g.cos() + g)(h * 1))({LOGITS})",
        ],
        "to": [
            "Tensor.to(torch.empty(33554432), 'cuda', torch.bfloat16)",
            f"Tensor.cpu({GAPS})",
            "Tensor.to(x(33554432, grad=False), 'cpu', torch.float16)",
            "Tensor.copy_(x(8192, 8192, order=(1, 0), grad=False), torch.empty(8192, 8192))",
            f"Tensor.copy_(x(8192, 8192, {BF}, grad=False), torch.empty(8192, 8192))",
            "Tensor.copy_(torch.empty(8192, 8192), x(8192, 8192, order=(1, 0), grad=False))",
        ],
        **{
            name: [f"torch.{name}({HIDDEN}, {pieces})"]
            for name, pieces in [
                *[(name, "4") for name in ("chunk", "dsplit", "hsplit", "split", "tensor_split")],
                *[(name, "4") for name in ("unsafe_chunk", "unsafe_split")],
                *[(name, "0") for name in ("unbind", "unbind_copy")],
                ("split_with_sizes_copy", "[2, 6]"),
                *[(name, "(2, -1, -1, -1)") for name in ("broadcast_to", "expand_copy")],
            ]
        },
        "expand": [f"Tensor.expand({HIDDEN}, 2, -1, -1, -1)"],
        "split_with_sizes": [f"Tensor.split_with_sizes({HIDDEN}, [2, 6])"],
        "_softmax_backward_data": [
            f"torch._softmax_backward_data({LOGITS}.detach(), {LOGITS}.detach(), 1, torch.float32)"
        ],
        "native_dropout_backward": [
            f"torch.ops.aten.native_dropout_backward({LOGITS}, x(4096, 32000, {BOOL}), 1.1)"
        ],
        "_upsample_bilinear2d_aa": [
            f"F.interpolate({IMAGES}, 64, mode='bilinear', antialias=True)"
        ],
        "diagflat": ["torch.diagflat(x(8192))"],
        "zero_": ["Tensor.zero_(x(8192, 8192, grad=False))"],
        "nn.TransformerEncoder": [
            "module(nn.TransformerEncoder, nn.TransformerEncoderLayer(1024, 16), 2)"
            "(x(1024, 16, 1024))"
        ],
        "nn.functional.fold": ["F.fold(x(32, 576, 2916), 56, 3)"],
        "nn.functional.pdist": ["F.pdist(x(1024, 128))"],
        "nn.functional.triplet_margin_with_distance_loss": [
            f"F.triplet_margin_with_distance_loss({LOGITS}, {LOGITS}, {LOGITS})"
        ],
        "nn.MultiheadAttention": [
            _transformer("MultiheadAttention", *[tokens] * 3),
            "under(torch.no_grad(), lambda layer, t: layer(t, t, t))"
            f"(module(nn.MultiheadAttention, 1024, 16, batch_first=True).eval(), {tokens})",
            _transformer("MultiheadAttention", *[tokens] * 3, "need_weights=False"),
        ],
        "nn.TransformerEncoderLayer": [
            _transformer("TransformerEncoderLayer", tokens),
            _transformer("TransformerEncoderLayer", tokens, f"x(1024, 1024, {BOOL})"),
            *(
                f"under(torch.no_grad(), module(nn.TransformerEncoderLayer, 1024, 16, "
                f"batch_first=True).eval())({tokens}{mask})"
                for mask in ("", f", x(1024, 1024, {BOOL})", f", None, x(16, 1024, {BOOL})")
            ),
        ],
        "nn.TransformerDecoderLayer": [_transformer("TransformerDecoderLayer", tokens, tokens)],
        "nn.Transformer": [
            _transformer(
                "Transformer", tokens, tokens, more=", num_encoder_layers=1, num_decoder_layers=1"
            )
        ],
        **{
            f"nn.{name}": [
                f"under({NO_CUDNN}, module(nn.{name}, 512, 1024, 2))(x(16, 1024, 512))",
                f"under({NO_CUDNN}, module(nn.{name}, 512, 1024, batch_first=True, "
                "bidirectional=True))(x(1024, 16, 512))",
            ]
            for name in ("LSTM", "GRU", "RNN")
        },
        **{
            f"nn.{name}": [f"module(nn.{name}, 1024, 2048)(x(8192, 1024))"]
            for name in ("LSTMCell", "GRUCell", "RNNCell")
        },
    }
    return ((name, call) for name, calls in by_name.items() for call in calls)


def convolution_calls() -> Iterator[tuple[str, str]]:
    for call in (
        "F.conv2d(x(64, 64, 56, 56), x(128, 64, 3, 3), None, 1, 1)",
        "F.conv2d(x(64, 64, 56, 56), x(128, 64, 3, 3), x(128), 2, 1)",
        "F.conv2d(x(64, 256, 28, 28), x(64, 256, 1, 1))",
        "F.conv2d(x(64, 3, 224, 224), x(64, 3, 7, 7), None, 2, 3)",
        "F.conv2d(x(32, 64, 56, 56), x(64, 64, 3, 3), x(64), 1, 2, 2)",
        "F.conv2d(x(32, 128, 56, 56), x(128, 4, 3, 3), None, 1, 1, 1, 32)",
        "F.conv2d(x(32, 128, 56, 56), x(128, 1, 7, 7), x(128), 1, 3, 1, 128)",
        f"F.conv2d(x(32, 128, 56, 56, {HALF}), x(128, 1, 3, 3, {HALF}), None, 1, 1, 1, 128)",
        f"F.conv2d(x(32, 128, 56, 56, {LAST}), x(128, 1, 7, 7), x(128), 1, 3, 1, 128)",
        f"F.conv2d(x(32, 128, 56, 56, {LAST}), x(128, 128, 3, 3), None, 1, 1)",
        f"F.conv2d(x(32, 128, 56, 56), x(128, 128, 3, 3, {LAST}), None, 1, 1)",
        "F.conv2d(x(32, 128, 56, 56, order=(0, 1, 3, 2)), x(128, 128, 3, 3), None, 1, 1)",
        "F.conv2d(x(32, 128, 56, 56, order=(0, 1, 3, 2)), x(128, 1, 3, 3), None, 1, 1, 1, 128)",
        f"F.conv2d(x(2, 2048, 8, 8, {LAST}), x(2048, 2048, 3, 3), None, 1, 1)",
        f"F.conv2d(x(64, 64, 56, 56, {HALF}), x(128, 64, 3, 3, {HALF}), x(128, {HALF}), 1, 1)",
        "F.conv2d(x(32, 64, 56, 56), x(64, 64, 4, 4), None, 1, 'same')",
        "F.conv1d(x(32, 256, 2048), x(256, 256, 5), x(256), 1, 2)",
        "F.conv1d(x(32, 256, 2048, order=(0, 2, 1)), x(256, 256, 5), x(256), 1, 2)",
        "F.conv1d(x(32, 256, 2048, order=(0, 2, 1)), x(256, 1, 4), None, 1, 3, 1, 256)",
        "F.conv3d(x(4, 32, 32, 64, 64), x(32, 32, 3, 3, 3), x(32), 1, 1)",
        "F.conv3d(x(4, 32, 32, 64, 64, order=(0, 2, 3, 4, 1)), x(32, 32, 3, 3, 3), None, 1, 1)",
        "F.conv3d(x(4, 32, 32, 64, 64), x(32, 1, 3, 3, 3), x(32), 1, 1, 1, 32)",
        "F.conv_transpose1d(x(16, 256, 2048), x(256, 128, 8), x(128), 4, 2)",
        "F.conv_transpose2d(x(32, 128, 28, 28), x(128, 64, 4, 4), x(64), 2, 1)",
        f"F.conv_transpose2d(x(32, 128, 28, 28, {LAST}), x(128, 32, 4, 4), None, 2, 1, 0, 2)",
        "F.conv_transpose2d(x(2, 64, 128, 128), x(64, 64, 3, 3), x(64), 1, 1, 1, 1, 2)",
        "F.conv_transpose3d(x(2, 64, 16, 32, 32), x(64, 32, 2, 2, 2), x(32), 2)",
    ):
        function, _, arguments = call.partition("(")
        for form in (function, f"summed({function})", f"under({NO_CUDNN}, {function})"):
            yield function.replace("F.", "nn.functional."), f"{form}({arguments}"
