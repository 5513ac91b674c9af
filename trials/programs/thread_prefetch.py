"""A background thread that prefetches batches on its own stream, with events and record_stream."""

import os
import queue
import threading

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
batches = [torch.randn(16, 8) for _ in range(8)]
model = torch.nn.Linear(8, 4).requires_grad_(False)
expected = torch.stack([model(batch) for batch in batches])
model.to(device)
ready = queue.Queue(maxsize=2)


def prefetch() -> None:
    stream = torch.cuda.Stream() if device == "cuda" else None
    for batch in batches:
        if stream is None:
            ready.put((batch, None))
            continue
        with torch.cuda.stream(stream):
            ready.put((batch.pin_memory().to(device, non_blocking=True), stream.record_event()))


thread = threading.Thread(target=prefetch, daemon=True)
thread.start()
outputs = []
for _ in batches:
    inputs, copied = ready.get(timeout=30)
    if copied is not None:
        torch.cuda.current_stream().wait_event(copied)
        inputs.record_stream(torch.cuda.current_stream())
    outputs.append(model(inputs))
thread.join()

assert outputs[0].device.type == device
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(torch.stack(outputs).cpu(), expected, atol=1e-4, rtol=1e-4)
