"""Runs a user's script in a child process, and returns a report that is plain data.

`launch.run` is the way in. Only the modules in `inside/` run in the child, and load torch.
"""
