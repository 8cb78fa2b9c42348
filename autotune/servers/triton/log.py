"""Why Triton did not start, from what it printed."""

import re

from autotune.servers.server import WRONG_BUILD, Cause

_CHECK = "`autotune doctor --server triton --model` checks a config."
_LOAD_ERROR = r"failed to load '[^']*' version \d+: (?:[A-Z][\w ]*?: )?"

# The first pattern that matches wins: pattern, words before its group, remedy, fatal.
_CAUSES = (
    WRONG_BUILD,
    (
        r"unrecognized option '(--[\w-]+)",
        "the server does not know the flag ",
        "Use a newer Triton.",
        True,
    ),
    (
        r"(std::bad_alloc|Failed to allocate memory.*|(?:CUDA.*)?out of memory.*|MemoryError.*)",
        "out of memory: ",
        "",
        False,
    ),
    (
        r"((?:Unable to initialize|Failed to increase the) shared memory.*?)(?:\. If you|$)",
        "",
        "Give /dev/shm more room, as Docker's --shm-size does.",
        False,
    ),
    (r"Socket '(.*?)' already in use", "another process listens on ", "", False),
    (r"(Unable to set NUMA .*)", "", "", False),
    (
        r"(ModuleNotFoundError: No module named '.*?')",
        "the model cannot be loaded: ",
        "Install that package for the server's Python. The embedded one is bin/python in "
        "~/.cache/autotune/tritonserver-*, and its numpy must stay below 2.",
        True,
    ),
    (
        r"unable to find backend library for backend ('.*?')",
        "the server lacks the backend ",
        "Use a build of Triton that has it.",
        True,
    ),
    (r"Error parsing text-format inference\.ModelConfig: (.*)", "its config: ", _CHECK, True),
    (r"Poll failed for model directory '.*?': (.*)", "its config: ", _CHECK, True),
    (_LOAD_ERROR + "(.*)", "the model cannot be loaded: ", _CHECK, True),
    (r"^E\d{4} .*?\] (.*ensemble .*)", "", _CHECK, True),
    (r"^error: (.*)", "", "", False),
)


def explain(log: str) -> Cause | None:
    for pattern, lead, remedy, fatal in _CAUSES:
        if match := re.search(pattern, log, re.MULTILINE):
            # Newer versions write each message as a quoted string, with its line ends escaped.
            words = match[1].split("\\n")[0].replace('\\"', "'").strip('" |').rstrip(".")
            return Cause(lead + words, remedy, fatal)
    return None
