"""Runs lessons and renders them. Only `hook.py` and `background.py` know of mkdocs."""
