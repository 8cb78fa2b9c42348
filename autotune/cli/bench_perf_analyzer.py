"""The flags of perf_analyzer that `bench` does not have: each is renamed, ignored or refused."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from typer.core import TyperOption

from autotune.cli.repeat_warning import WarnsOfRepeats
from autotune.errors import BadInput


class Rule(NamedTuple):
    """What becomes of one flag. Without `becomes` or `ignored`, it is refused."""

    reason: str = ""
    remedy: str = "Leave it out."
    becomes: str = ""  # our own flag
    ignored: bool = False
    harmless: str | None = None  # a value that asks for what `bench` does anyway


def _ignored(reason: str) -> Rule:
    return Rule(reason, ignored=True)


_OWN_INPUTS = "Give your own requests with --input-data."
_PLAIN_HTTP = "Post your own bodies with --protocol http, --path and --input-data."
_IN_PROCESS = Rule("bench loads a server that is running", "Start it, and name it with -u.")
_ANY_GRPC = Rule("over gRPC, bench speaks only KServe v2 and TF Serving", "Choose with --protocol.")
_SWEEP = "Sweep with --concurrency-range."

# The flags on a line share a rule. One that ends in = takes a value.
_RULES = {
    "-?": Rule(becomes="--help"),
    "-z": Rule(becomes="--input-data=zero"),
    "-t=": Rule(becomes="--concurrency"),
    "-v": _ignored("there is one level of detail, and --json has every figure"),
    "-a --async --sync": _ignored("the client never blocks, and keeps the load in flight anyway"),
    "--max-threads=": _ignored("the client adds processes as needed; see --client-processes"),
    "--measurement-mode= --measurement-request-count=": _ignored(
        "a window stretches until it holds enough requests"
    ),
    "--warmup-request-count=": _ignored("the warm-up lasts until it is steady, or for --warmup"),
    "--bls-composing-models=": _ignored("only the named model's statistics are read"),
    "--output-shared-memory-size=": _ignored("no shared memory is used"),
    "--metrics-url= --metrics-interval=": _ignored("no Prometheus metrics are collected"),
    "--trace-rate= --trace-count= --log-frequency=": _ignored("the server's tracing is left alone"),
    "--num-of-sequences= --serial-sequences --sequence-id-range= --sequence-length= "
    "--sequence-length-variation=": _ignored("no sequences are sent"),
    "--version": Rule("bench has no version of its own", "Run `autotune --version`."),
    "--request-count=": Rule(
        "a measurement lasts for a time, not a count", "Give it with --duration.", harmless="0"
    ),
    "-c= -d": Rule("it is perf_analyzer's old way to sweep", _SWEEP),
    "--periodic-concurrency-range= --request-period=": Rule(
        "the concurrency does not change within a measurement", _SWEEP
    ),
    "--binary-search": Rule(
        "a sweep tries each level in turn",
        "Leave it out, or find the highest rate with `autotune study --objective max-rate`.",
    ),
    "--fixed-schedule": Rule(
        "times are not read from the input data", "Give them with --request-timestamps."
    ),
    "--session-concurrency=": Rule("no chat sessions are kept", "Use --concurrency."),
    "--data-directory=": Rule("inputs are not read from a folder", _OWN_INPUTS),
    "--string-data= --string-length=": Rule("generated strings are short phrases", _OWN_INPUTS),
    "--request-parameter=": Rule("no parameter is added to the requests"),
    "--input-tensor-format= --output-tensor-format=": Rule(
        "tensors are binary wherever the server takes that", _PLAIN_HTTP, harmless="binary"
    ),
    "--shared-memory=": Rule("tensors always travel in the request", harmless="none"),
    "--grpc-compression-algorithm=": Rule("requests are not compressed", harmless="none"),
    "--streaming": Rule("each request is a call of its own"),
    "--ssl-grpc-use-ssl": Rule(becomes="--tls"),
    "--ssl-grpc-root-certifications-file= --ssl-https-ca-certificates-file=": Rule(
        becomes="--cacert"
    ),
    "--ssl-grpc-certificate-chain-file= --ssl-https-client-certificate-file=": Rule(
        becomes="--cert"
    ),
    "--ssl-grpc-private-key-file= --ssl-https-private-key-file=": Rule(becomes="--key"),
    "--ssl-https-verify-peer=": _ignored("the certificate is checked, unless this is 0"),
    "--ssl-https-verify-host=": _ignored(
        "the name is checked whenever the certificate is; see --tls-name"
    ),
    "--ssl-https-client-certificate-type= --ssl-https-private-key-type=": Rule(
        "certificates and keys are read as PEM", "Convert the file to PEM.", harmless="pem"
    ),
    "--endpoint=": Rule(
        "the protocol decides the route", "Use --protocol openai-chat or openai-completions."
    ),
    "--grpc-method= --proto=": _ANY_GRPC,
    "--triton-server-directory= --model-repository=": _IN_PROCESS,
    "--enable-mpi": Rule("the load comes from one host"),
    "--collect-metrics": Rule("no Prometheus metrics are collected"),
    "--trace-level=": Rule("the server's tracing is left alone", harmless="off"),
    "--profile-export-file=": Rule(
        "no time is kept for each request", "Take the figures from --json or -f."
    ),
}
_SPELLINGS = {word: rule for words, rule in _RULES.items() for word in words.split()}
RULES = {word.removesuffix("="): rule for word, rule in _SPELLINGS.items()}
_TAKES_VALUE = {word.removesuffix("="): word.endswith("=") for word in _SPELLINGS}
# Values of a flag that `bench` does have.
_SERVICE_KINDS = {
    "openai": RULES["--endpoint"],
    "torchserve": Rule("bench does not speak TorchServe's protocol", _PLAIN_HTTP),
    "triton_c_api": _IN_PROCESS,
    "dynamic_grpc": _ANY_GRPC,
}


class TakesPerfAnalyzerFlags(WarnsOfRepeats):
    """A command that has an answer for each of perf_analyzer's flags."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as when the shell asks for completions
            options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
            ours = {flag: not option.is_flag for option in options for flag in option.opts}
            args = _translated(args, ours)
        return super().parse_args(ctx, args)


def _translated(args: list[str], ours: Mapping[str, bool]) -> list[str]:
    """Gives the words for our own parser. `ours` says which of its flags take a value."""
    words: list[str] = []
    ignored: dict[str, str] = {}
    for flag, value in _split(args, {**_TAKES_VALUE, **ours}):
        values = [] if value is None else [value]
        rule = RULES.get(flag)
        if flag == "--service-kind" and (kind := _SERVICE_KINDS.get(value or "")):
            raise _refusal(f"{flag} {value}", kind)
        if (flag, value) == ("--percentile", "-1"):  # its way to ask for the mean
            continue
        if (flag, value) == ("--ssl-https-verify-peer", "0"):
            words.append("--insecure")
        elif rule is None:
            words += [flag, *values]
        elif rule.becomes:
            words += [rule.becomes, *values]
        elif rule.ignored or (value and value.lower() == rule.harmless):
            ignored[flag] = rule.reason
        else:
            raise _refusal(flag, rule)
    for flag, reason in ignored.items():
        _note(f"perf_analyzer's {flag} is ignored: {reason}.")
    return words


def _split(args: list[str], takes_value: Mapping[str, bool]) -> Iterator[tuple[str, str | None]]:
    """Yields each flag with its value. A word that is no known flag comes as it is."""
    rest = list(args)
    while rest:
        word = rest.pop(0)
        if word.startswith("--"):
            flag, equals, attached = word.partition("=")
            has_attached = bool(equals)
        else:
            flag, attached = word[:2], word[2:]
            has_attached = bool(attached)
        if flag not in takes_value:
            yield word, None
        elif takes_value[flag] and has_attached:
            yield flag, attached
        elif takes_value[flag]:
            yield flag, rest.pop(0) if rest else None
        elif has_attached and not word.startswith("--"):  # several in one word, like -va
            rest.insert(0, f"-{attached}")
            yield flag, None
        else:
            yield (flag if flag in RULES else word), None


def _refusal(flag: str, rule: Rule) -> BadInput:
    return BadInput(f"perf_analyzer's {flag} is not supported: {rule.reason}.", rule.remedy)


def _note(words: str) -> None:
    from autotune.cli.output import open_console
    from autotune.report.terminal import say

    say(open_console(stderr=True), words, "yellow")
