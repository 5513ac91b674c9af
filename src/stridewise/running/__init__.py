"""Runs a user's script in a child process, and returns a report that is plain data.

`launch.run` is the way in. The child starts in `child.py`. Only the modules in `inside/` use torch.
"""
