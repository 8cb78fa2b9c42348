"""Builds a demo model: python -m autotune.workloads NAME FOLDER BUILDER."""

import sys
from importlib import import_module

name, folder, module = sys.argv[1:]
builder = import_module(f"autotune.workloads.{module}")
if hasattr(builder, "MODELS"):
    builder.save(builder.MODELS[name], folder)
else:
    builder.save(folder)
