"""A tuner that stops in the middle of a trial in containers, for tests to kill."""

import pickle
import sys
import time
from pathlib import Path

from autotune.host.owner import owning

host, launch = pickle.loads(Path(sys.argv[1]).read_bytes())
with owning(host, "study one", False) as owner, owner.running(launch, Path("server.log"), None):
    time.sleep(600)
