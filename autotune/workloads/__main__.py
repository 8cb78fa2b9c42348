"""Builds a demo model: python -m autotune.workloads NAME FOLDER [BUILDER]."""

import sys
from importlib import import_module

name, folder, *named = sys.argv[1:]
builder = import_module(f"autotune.workloads.{named[0] if named else 'ranking'}")
if hasattr(builder, "MODELS"):
    builder.save(builder.MODELS[name], folder)
else:
    builder.save(folder)
