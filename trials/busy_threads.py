"""Starts and ends each tool many times while other threads train. No thread may fail or hang.

The threads' timing differs in each run, so run it several times.
"""

import sys
import threading

import torch

import stridewise as sw

sys.setswitchinterval(1e-5)
stop, errors = threading.Event(), []
threading.excepthook = errors.append


def train() -> None:
    model = torch.nn.Linear(4, 4)
    while not stop.is_set():
        model(torch.ones(2, 4)).sum().backward()
        with torch.inference_mode():
            model(torch.ones(2, 4))
        brief = threading.Thread(target=torch.ones, args=[1])
        brief.start()
        brief.join()


threads = [threading.Thread(target=train) for _ in range(2)]
for thread in threads:
    thread.start()
x = torch.ones(2)
for _ in range(50):
    for tool in (sw.allocations, lambda: sw.writes(x=x), sw.simulate_cuda):
        with tool():
            stop.wait(0.003)
with sw.profile():
    stop.set()
    for thread in threads:
        thread.join()
assert not errors, errors
