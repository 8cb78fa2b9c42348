"""Builds a demo model: python -m autotune.workloads NAME FOLDER."""

import sys

from autotune.workloads.ranking import MODELS, save

name, folder = sys.argv[1:]
save(MODELS[name], folder)
