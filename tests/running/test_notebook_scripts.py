"""A notebook as the script."""

import json
from pathlib import Path

import pytest

from stridewise._text import notebooks


def write(path, *cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    path.write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code]}))
    return str(path)


def test_a_notebook_runs_without_its_commands_and_the_report_names_the_cell(fit):
    write(
        Path("train.ipynb"),
        "!touch ran\n%pip install nothing\n%env MIB=64\nimport os, torch",
        "%%bash\ntouch ran",
        "from __future__ import annotations\ntorch.ones(2**25, device='cuda')",  # `Out` keeps it
        "torch.ones(2**24, device='cuda');",
        "%%time\nmib = int(os.environ['MIB'])\n%time x = torch.ones(mib * 2**18, device='cuda')",
        "!python train.py",
    )
    result = fit(None, arguments=["train.ipynb"])
    assert result.json["peak_bytes"] == (128 + 64) * 2**20
    assert "train.ipynb, cell 4, line 2" in result.text
    assert result.answer == (
        "Cannot tell: a command in the notebook was not run, at train.ipynb, cell 7, line 1."
    )
    assert "Not run: !touch ran" in result.text
    assert "would have made these changes" not in result.text


@pytest.mark.parametrize(
    ("cell", "commands", "x"),
    [
        ("x = (7\n% 4)", [], 3),
        ("x = '''\n!ls\n'''", [], "\n!ls\n"),
        ("x = !ls", ["!ls"], None),
        ("if True:\n    !echo it's\n    x = 1", ["!echo it's"], 1),
        ("!pip install a \\\n  b\n!echo (\nx = 1", ["!pip install a   b", "!echo ("], 1),
        ("pip install a\nlen?\nx = 1", ["pip install a", "len?"], 1),
        ("  x = 1\n  x += 1", [], 2),
        ("%timeit -n 3 x = 5", [], 5),
    ],
)
def test_only_what_python_cannot_read_is_a_command(tmp_path, cell, commands, x):
    seen = []
    names = {notebooks.MAGIC: seen.append}
    exec("\n".join(notebooks.read(write(tmp_path / "a.ipynb", cell)).python), names)
    assert (seen, names["x"]) == (commands, x)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("import torch", "A notebook is a JSON file"),
        ("[]", "does not have the cells"),
        ('{"worksheets": []}', "does not have the cells"),
        ('{"cells": [{"cell_type": "code", "source": 3}]}', "does not have the cells"),
        ('{"cells": []}', "It has no code"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "Its language is R"),
        ('{"cells": [{"cell_type": "code", "source": "x = 1\\ny = = 2"}]}', "Cell 1, line 2"),
        ('{"cells": [{"cell_type": "code", "source": "run = ("}]}', "Cell 1, line 1"),
        ('{"cells": [{"cell_type": "code", "source": "await f()"}]}', "Cell 1, line 1"),
    ],
)
def test_a_bad_notebook_is_explained(fit, content, words):
    Path("bad.ipynb").write_text(content)
    result = fit(None, arguments=["bad.ipynb"])
    assert result.code == 2
    assert words in " ".join(result.errors.split())
