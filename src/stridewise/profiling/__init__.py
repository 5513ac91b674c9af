"""Measures what running code allocates, keeps and overwrites. It also reads a snapshot."""
