"""Loads models without their weights, from a mock of the Hub and from folders. See README.md.

It checks what was fetched, and what reached the cache. With --null-gpu, it also compares the
memory with that of a real `from_pretrained`, with real files, in torch's CUDA build.
"""

import argparse
import gc
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

COMMIT = "c0" * 20
MODELS = ("tied", "sharded", "experts", "pickled")
OPTIONS = (
    {"device_map": "auto"},
    {"device_map": "cuda", "dtype": "float32"},
    {"device_map": {"": 0}, "torch_dtype": "float16"},
    {"dtype": "auto"},
)


def publish(hub: Path) -> None:
    import peft
    import torch
    import transformers as hf

    sizes = {"vocab_size": 8000, "hidden_size": 256, "intermediate_size": 1024}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 4}
    tied = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, tie_word_embeddings=True)).bfloat16()
    tied.save_pretrained(hub / "mock/tied")
    tied.config.save_pretrained(hub / "mock/pickled")
    # With both tied weights in a file, transformers compares their values, and a null GPU has none.
    once = {key: weight for key, weight in tied.state_dict().items() if key != "lm_head.weight"}
    torch.save(once, hub / "mock/pickled/pytorch_model.bin")
    plain = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes))
    plain.save_pretrained(hub / "mock/sharded", max_shard_size="9MB")
    experts = hf.MixtralForCausalLM(hf.MixtralConfig(**sizes, num_local_experts=4))
    experts.bfloat16().save_pretrained(hub / "mock/experts")
    tied.name_or_path = "mock/tied"
    lora = peft.get_peft_model(tied, peft.LoraConfig(r=512, task_type="CAUSAL_LM"))
    lora.save_pretrained(hub / "mock/adapter", save_embedding_layers=False)
    for name in MODELS:
        (folder := hub / "configs" / name).mkdir(parents=True)
        (folder / "config.json").write_bytes((hub / "mock" / name / "config.json").read_bytes())


def measure(hub: Path, has_weights: bool) -> Iterator[tuple[str, list[int]]]:
    """What stays allocated, and the peak."""
    import peft
    import torch
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM

    def figures(source: str | Path, options: dict, adapter: str = "") -> list[int]:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        model = AutoModelForCausalLM.from_pretrained(source, **options).to("cuda")
        if adapter:
            model = peft.PeftModel.from_pretrained(model, adapter)
        return [torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()]

    gc.freeze()  # so that each collection is quick
    for position, name in enumerate(MODELS):
        sources = {"by name": f"mock/{name}", "on disk": hub / "mock" / name}
        sources["config"] = hub / ("mock" if has_weights else "configs") / name
        for turn, (kind, source) in enumerate(sources.items(), position):
            options = OPTIONS[turn % len(OPTIONS)]
            yield f"{name}, {kind}, {options}", figures(source, options)
    yield "a snapshot", figures(snapshot_download("mock/sharded"), OPTIONS[0])
    yield "an adapter, by peft", figures("mock/tied", OPTIONS[0], "mock/adapter")
    yield "an adapter, by transformers", figures("mock/adapter", OPTIONS[0])


class Hub(ThreadingHTTPServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        self.folder, self.sent = folder, list[tuple[str, str, int]]()


class Answer(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        path, status, body = self.path.partition("?")[0], 200, b""
        headers = {"x-repo-commit": COMMIT}
        if about := re.match(r"/api/models/(mock/\w+)(/tree)?", path):
            files = [
                {"type": "file", "oid": hashlib.sha1(file.read_bytes()).hexdigest()}
                | {"path": file.name, "rfilename": file.name, "size": file.stat().st_size}
                for file in (self.server.folder / about[1]).iterdir()
            ]
            model = {"id": about[1], "sha": COMMIT, "siblings": files}
            body = json.dumps(files if about[2] else model).encode()
        elif (file := self.server.folder / re.sub(r"/resolve/\w+", "", path[1:])).is_file():
            body = file.read_bytes()
            headers["etag"] = hashlib.sha1(body).hexdigest()
            if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", "")):
                headers["content-range"] = f"bytes {part[1]}-{part[2]}/{len(body)}"
                status, body = 206, body[int(part[1]) : int(part[2]) + 1]
        else:
            status, headers["x-error-code"] = 404, "EntryNotFound"
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        sent = b"" if self.command == "HEAD" else body
        self.server.sent.append((self.command, path, len(sent)))
        self.wfile.write(sent)

    do_HEAD = do_GET


def main(folder: Path, null_gpu: bool) -> bool:
    Thread(target=(hub := Hub(folder / "hub")).serve_forever, daemon=True).start()
    settings = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
    settings |= {
        "HF_HUB_OFFLINE": "0",
        "USE_HUB_KERNELS": "NO",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }
    # Threads load in an order that varies, and so would the peak.
    settings["HF_DEACTIVATE_ASYNC_LOAD"] = "1"

    def run(start: list[str], part: str) -> dict[str, list[int]]:
        command = [sys.executable, *start, __file__, "--part", part, "--hub", str(hub.folder)]
        own = {**settings, "HF_HOME": str(folder / part)}
        done = subprocess.run(command, env=own, capture_output=True, text=True, check=False)
        found = re.search(r"^FIGURES (.*)", done.stdout, re.MULTILINE)
        return json.loads(found[1]) if found else sys.exit(done.stdout + done.stderr)

    if not hub.folder.exists():
        run([], "publish")
    results, is_right = {}, True
    for route in ("command", "block"):
        hub.sent.clear()
        start = ["-m", "stridewise", "simulate", "--no-values"] if route == "command" else []
        results[route] = run(start, route)
        largest = max(nbytes for *_, nbytes in hub.sent)
        cached = [*(folder / route).rglob("*.safetensors"), *(folder / route).rglob("*.bin")]
        cached = [file for file in cached if ".no_exist" not in file.parts]
        print(f"{route}: {len(hub.sent)} requests; the largest answer had {largest:,} bytes.")
        print(f"{route}: files of weights in the cache: {cached}")
        is_right &= largest <= 2**16 and not cached
    if null_gpu:
        launcher = str(Path(__file__).with_name("on_null_gpu.py"))
        real = run([launcher, "--python", sys.executable, "--"], "real")
        for route, found in results.items():
            errors = {
                case: max(abs(a / b - 1) for a, b in zip(found[case], real[case], strict=True))
                for case in real
            }
            for case in (case for case, error in errors.items() if error > 0.02):
                print(f"{route}: {case}: {found[case]}, and on the null GPU {real[case]}")
            print(f"{route}: {len(errors)} loads; the largest error is {max(errors.values()):.2%}.")
            is_right &= max(errors.values()) <= 0.02
    return is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--null-gpu", action="store_true")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    parser.add_argument("--hub", type=Path, help=argparse.SUPPRESS)
    given, measured = parser.parse_args(), {}
    if given.part is None:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(not main(Path(scratch), given.null_gpu))
    elif given.part == "publish":
        publish(given.hub)
    elif given.part == "block":
        import stridewise as sw

        with sw.simulate_cuda(values=False):
            measured = dict(measure(given.hub, has_weights=False))
    else:
        measured = dict(measure(given.hub, has_weights=given.part == "real"))
    print("FIGURES", json.dumps(measured))
