"""Stops this process before it changes a file, whichever library asks. It loads no torch.

`rules` decides by path. `linux` and `windows` ask it at the last step before the system, so they
see writes from C++ and Rust too. `python` covers other programs and the network.
"""
