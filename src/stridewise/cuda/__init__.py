"""The stream simulator. These modules are its core, and have no torch in them.

Verdicts come from vector clocks (`clocks`, `races`, `pools`), and values from virtual time
(`machine`, `timeline`). No verdict depends on how long anything takes. `adapter` connects torch.
"""
