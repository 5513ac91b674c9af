"""Keeps a child process from changing the user's files, and from sending anything to a service."""
