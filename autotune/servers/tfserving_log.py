"""Why TF Serving did not start, from what it printed."""

import re

from autotune.servers.server import WRONG_BUILD, Cause

_BROKEN_MODEL = "Check that TF Serving can load this model; export it again if it is damaged."
_LOAD_ERROR = r"Loading servable: \{.*?\} failed: "

# The first pattern that matches wins: pattern, words before its group, remedy, fatal.
_CAUSES = (
    (
        r"^unknown argument: (--[\w-]+)",
        "the server does not know the flag ",
        "Use TF Serving 2.5 or later.",
        True,
    ),
    (r"(Couldn't interpret value .*)", "", "", False),
    (
        _LOAD_ERROR + r"\w+: (Task size \d+ is larger .*)",
        "a warm-up request was refused: ",
        "Raise max_batch_size.",
        False,
    ),
    (_LOAD_ERROR + r"(RESOURCE_EXHAUSTED: .*)", "the model does not fit: ", "", False),
    (
        # Only batching says these, so other settings may still load the model.
        _LOAD_ERROR + r"\w+: (.*(?:[Bb]atching|Batched|batch_size|batch scheduling).*)",
        "the model does not load with batching: ",
        "",
        False,
    ),
    (_LOAD_ERROR + "(.*)", "the model cannot be loaded: ", _BROKEN_MODEL, True),
    (
        r"(Could not find base path .*?|No versions? of servable .*?)(?: with error |\. Did |$)",
        "",
        "Check that the model is still there, and that the server's user can read it.",
        True,
    ),
    (r"Failed to add port to server: (.*)", "it cannot listen: ", "", False),
    (r"Failed to start server\. Error: (?:[A-Z_]+: )?(.*)", "", "", False),
    (r"(Check failed: .*)", "", "", False),
    (r"(std::bad_alloc|OOM when allocating .*)", "out of memory: ", "", False),
    WRONG_BUILD,
)


def explain(log: str) -> Cause | None:
    for pattern, lead, remedy, fatal in _CAUSES:
        if match := re.search(pattern, log, re.MULTILINE):
            return Cause(lead + match[1].strip().rstrip("."), remedy, fatal)
    return None
