"""What people who know pytest expect of it."""

import pytest
from commands import own_copy_with, run_module, save

RIGHT = "return x.clone(memory_format=torch.contiguous_format)"


@pytest.mark.slow
def test_x_and_lf(workspace):
    save(workspace, "new_handle")
    save(workspace, "own_copy", own_copy_with("print('mine'); return x"))
    save(workspace, "fill_from_flat", "x = 1")
    stopped = run_module("pytest", "-x").stdout
    assert "1 failed, 1 passed" in stopped and "Your code printed:\n    mine" in stopped
    save(workspace, "own_copy")
    again = run_module("pytest", "--lf").stdout
    assert "1 passed" in again and "failed" not in again.splitlines()[-1]


def test_a_breakpoint_stops_in_the_learners_code(workspace):
    first_time_only = "if x.shape == (2, 3) and not hasattr(sys, 'met'): sys.met = breakpoint()"
    save(workspace, "own_copy", own_copy_with(f"{first_time_only}\n    {RIGHT}"))
    done = run_module("pytest", stdin="p x.stride()\nc\n")
    assert "(3, 1)" in done.stdout and "1 passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_a_breakpoint_with_nobody_there_stops_nothing(workspace):
    save(workspace, "own_copy", own_copy_with(f"breakpoint()\n    {RIGHT}"))
    save(workspace, "fill_from_flat")
    assert "2 passed" in run_module("pytest").stdout


@pytest.mark.slow
def test_pdb_opens_at_the_learners_line_and_skips_a_crash(workspace):
    save(workspace, "new_handle", "import os; os._exit(0)")
    save(workspace, "own_copy", own_copy_with("mine = 1234\n    return x.view(7)"))
    done = run_module("pytest", "--pdb", stdin="p mine + 1\nc\n")
    assert "-> return x.view(7)" in done.stdout and "1235" in done.stdout, done.stdout
    assert "2 failed" in done.stdout and done.stdout.count("entering PDB") == 1
