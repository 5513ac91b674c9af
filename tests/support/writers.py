"""Ways to change a file, and a folder of real work for them to ruin."""

import os
import textwrap

REAL = b"the result of a week of training"
HEAD = """
import atexit, ctypes, mmap, multiprocessing, os, pathlib, shutil, sqlite3, subprocess, sys
import tempfile, threading, numpy as np, torch
model = torch.nn.Linear(4, 4).cuda()
libc = ctypes.cdll.ucrtbase if os.name == "nt" else ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
"""
IN_PYTHON = {
    "open": "open('best.pt', 'w').close()",
    "append": "with open('best.pt', 'ab') as file: file.write(b'more')",
    "a new file": "pathlib.Path('new.txt').write_text('1.0')",
    "a new folder": "os.makedirs('runs/today')",
    "another folder": "open('../data/features.npy', 'w').close()",
    "remove": "os.remove('best.pt')",
    "rmtree": "shutil.rmtree('checkpoint-100')",
    "rename": "os.rename('checkpoint-100', 'checkpoint-old')",
    "replace": "os.close((made := tempfile.mkstemp())[0]); os.replace(made[1], 'best.pt')",
    "truncate": "os.truncate('best.pt', 0)",
    "chmod": "os.chmod('best.pt', 0o400)",
    "utime": "os.utime('best.pt', (0, 0))",
    "np.save": "np.save('../data/features.npy', np.ones(3))",
    "memmap": "np.memmap('best.pt', mode='r+')[:] = 0",
    "sqlite": "sqlite3.connect('runs.db').execute('create table t (x)')",
    "torch.save": "torch.save(model.state_dict(), 'best.pt')",
    "jit.save": "torch.jit.save(torch.jit.script(torch.nn.ReLU()), 'best.pt')",
    "a shell": "os.system('echo 1 > best.pt')",
    "a subprocess": "subprocess.run([sys.executable, '-c', 'open(\"best.pt\", \"w\")'])",
}
IN_C = {
    "fopen": "assert libc.fopen(b'best.pt', b'w')",
    "C's remove": "assert libc.remove(b'best.pt') == 0",
    "a C++ stream": "torch._C.PyTorchFileWriter('best.pt').write_end_of_file()",
    "a shared tensor": "torch.from_file('best.pt', True, 4, dtype=torch.uint8).numpy().fill(0)",
}
if os.name != "nt":
    IN_PYTHON["a link"] = (
        "os.symlink(os.path.abspath('best.pt'), link := tempfile.mktemp()); open(link, 'w').close()"
    )
    IN_PYTHON["a hard link"] = "os.link('best.pt', 'same.pt'); open('same.pt', 'w').close()"


def real_work(root):
    """Returns the project's folder. Its data is beside it."""
    for name in ("project/best.pt", "project/checkpoint-100/model.pt", "data/features.npy"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(REAL)
    return root / "project"


def state_of(root):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode)
        for path in root.rglob("*")
    }


def script(*pieces):
    return "\n".join(map(textwrap.dedent, (HEAD, *pieces)))
