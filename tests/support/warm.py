"""Imported last by the tests' fork server, so that the hundreds of programs that it starts need not do this again."""

import gc
import importlib

import chardet

for name in ("aiohttp.web", "jinja2", "rich.console", "rich.table", "rich.progress"):
    importlib.import_module(name)
chardet.detect(b"It loads its tables on first use.")
gc.freeze()  # Or else each program's collector walks all of PyTorch, and so copies its pages.
