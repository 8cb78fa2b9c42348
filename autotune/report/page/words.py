"""The page's words for an approver, who knows neither autotune nor load testing."""

MEANINGS = {
    "gain": "The baseline is the settings that the study began with. It and the new settings were "
    "started afresh, in turns. Those runs played no part in choosing the new settings, and the "
    "figures here come from them alone.",
    "meets_limits": "The baseline is the settings that the study began with. In fresh runs, taken "
    "in turns, it crashed or broke a limit, and the new settings kept every one.",
    "no_gain_shown": "The baseline is the settings that the study began with. No others were shown "
    "to be better, so there is nothing to approve.",
    "infeasible": "No settings can be recommended. Relax a limit, lighten the load, or widen the "
    "search.",
    "worse": "In fresh runs, taken in turns, the profile's new settings did worse than the "
    "settings that they would replace, the baseline. Do not apply them on this host.",
    None: "The study was interrupted, or is still running. What follows are single readings, the "
    "best of which owes something to luck, so there is nothing to approve yet.",
}
SWITCHED_GAIN = (
    "The baseline is the settings that the study began with. The new ones take effect at once, so "
    "the two were switched back and forth on a running server. Those runs played no part in "
    "choosing the new settings, and the figures here come from them alone."
)
INCONCLUSIVE = (
    "The study could not tell whether other settings are better than those it began with, the "
    "baseline. There is nothing to approve yet, and nothing shows that the baseline is the best."
)
NEVER_SERVED = "Nothing was measured. The list of runs below says why each one failed."

SIDES = {"baseline": "baseline", "best": "new settings"}

# Where the terminal's label is too terse.
LABELS = {"Engine": "Software", "Nearest": "Nearest miss", "Runs": "Run length"}

METRIC_HINTS = {
    "throughput": "predictions a second",
    "tokens": "for all callers together",
    "ttft.p99": "99% of replies began sooner",
    "tpot.p99": "for each later token",
    "mean": "for a reply, on average",
    "p50": "half of the replies were faster",
    "p90": "90% of replies were faster",
    "p95": "95% of replies were faster",
    "p99": "99% of replies were faster",
    "cpu": "on average",
    "memory": "of the server",
}

PURPOSES = {
    "retest": "re-test",
    "prune": "undo one",
    "screen": "fine test",
    "confirm": "pair",
    "rehearse": "as exported",
    "sustain": "sustained",
    "sweep": "other loads",
}

GLOSSARY = [
    ("Baseline", "The settings that the study began with. Every gain is against them."),
    ("Candidate", "The new settings, which were tested against the baseline."),
    ("Knob", "One setting that can be changed."),
    ("Profile", "A file that holds the new settings, from which they are applied."),
    ("Run", "One measurement under a test load, usually of a freshly started server."),
    ("Trial", "A run of the search for better settings. One run alone can be lucky."),
    ("Pair", "One run of the baseline and one of the new settings, made one after the other."),
    ("Switched run", "One run that holds both sides of a pair, in short blocks of time."),
    ("Sustained run", "A long run, to see whether speed lasts and memory stops growing."),
    ("95% interval", "The range that holds the true gain, in 95 studies of 100."),
    ("Visible gain", "A gain that the study was precise enough to confirm, four times in five."),
    ("Inference, row", "One prediction. A request can ask for several."),
    ("Throughput", "The inferences that are answered each second."),
    ("Latency, p99", "The wait for a reply. 99 of 100 waits are shorter than the p99."),
    ("In flight", "Sent, and not yet answered. It is how many callers wait at once."),
    ("Poisson", "Arriving at random moments, as requests from many users do."),
]
LLM_GLOSSARY = [
    ("Token", "A word, or a piece of one. A language model reads and writes in tokens."),
    ("Output tokens/s", "The tokens that are written each second, for all callers together."),
    ("TTFT", "Time to first token: how long a caller waits until the reply begins."),
    ("TPOT", "Time per output token: (last token - first token) / (output tokens - 1)."),
]
