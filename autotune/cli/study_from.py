"""`study --from`: finds the old study or profile, and lays its study file under the new one."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from autotune.cli.header_flags import replace_secrets
from autotune.cli.output import open_console
from autotune.cli.sources import is_profile
from autotune.cli.study_document import drop_displaced
from autotune.cli.study_flags import StudyFlags
from autotune.deploy.client_cpus import with_client_at
from autotune.deploy.profiles import load_profile
from autotune.deploy.trust import require_trust
from autotune.errors import BadInput
from autotune.files.document import Document, section_of
from autotune.files.load_section import GENERATED_PROMPT_KEYS
from autotune.files.profile import FORMAT, Profile
from autotune.files.reading import read_document
from autotune.files.study_file import StudySpec
from autotune.host.machine.describe import describe_host
from autotune.host.permissions.private import open_to_others
from autotune.host.root import Host
from autotune.report.terminal import say
from autotune.servers.catalog import refuse_unread_keys
from autotune.study.plan.inheritance import Inheritance
from autotune.study.results.inherit import inherit_profile, inherit_study
from autotune.study.results.lookup import open_study
from autotune.study.results.stored_study import StoredStudy
from autotune.study.storage.study_folder import JOURNAL

_BUDGETS = ("trials", "time_budget")


def build_on(word: str, flags: StudyFlags, host: Host) -> tuple[Document, Inheritance]:
    """Gives the old study file with --config written over it, and all that was taken."""
    if not word:
        raise BadInput("--from is empty.", "Give it a study or a profile.")
    document = read_document(flags.config) if flags.config else Document()
    name = flags.name or document.data.get("name")
    begun = _study_named(str(name), flags) if name else None
    taken = _take(word, begun, flags, host)
    for note in replace_secrets(Document(data=taken.study_file)):  # since it is to be stored
        say(open_console(stderr=True), note, "yellow")
    old = deepcopy(taken.study_file)
    _refuse_other_server(taken, flags.server or section_of(document.data, "server").get("kind"))
    _drop_what_gives_way(old, document.data, flags)
    _label(old, document, taken.name)
    document.data = _merged(old, document.data)
    return document, taken


def _study_named(name: str, flags: StudyFlags) -> StoredStudy | None:
    with suppress(BadInput):  # what is wrong with it is said when it is opened to be run
        return open_study(flags.results_dir, name, flags.storage)
    return None


def _take(word: str, begun: StoredStudy | None, flags: StudyFlags, host: Host) -> Inheritance:
    """Reads the source. A study that has `begun` keeps what it took, and can do without it."""
    stored = begun.plan.built_on if begun else None
    if begun and _would_be_replaced(begun, word, flags.results_dir):
        raise BadInput(
            f"There is a study {begun.name} already, and --from would start a new one.",
            "Give another --name.",
        )
    try:
        taken, to_trust = _read(word, flags, host)
    except BadInput:
        if not (begun and stored):
            raise
        taken, to_trust = stored, None if _is_own(begun, flags) else _as_profile(stored)
    if to_trust:
        to_trust = with_client_at(to_trust, flags.client_host)
        if to_trust.server:
            refuse_unread_keys(to_trust.server)
        console = open_console(stderr=flags.json)
        require_trust(to_trust, flags.trust, lambda text: say(console, text), what=taken.kind)
    return taken


def _would_be_replaced(begun: StoredStudy, word: str, results: Path) -> bool:
    """Says whether a study is the source itself, or has runs and was not built on that source."""
    source = Path(word) if "/" in word else results / word
    if source.resolve() == begun.folder.resolve():
        return True
    if begun.never_served or not any(run.finished for run in begun.runs):
        return False  # it is begun afresh
    stored = begun.plan.built_on
    return not stored or Path(stored.name).name != source.name


def _read(word: str, flags: StudyFlags, host: Host) -> tuple[Inheritance, Profile | None]:
    """Gives what is taken, and what must be trusted if it may have come from anyone."""
    here = describe_host(host)
    if is_profile(word, flags.results_dir):
        profile = load_profile(word)
        return inherit_profile(profile, word, here), profile
    is_local = "/" in word or (flags.results_dir / word / JOURNAL).exists()
    if "/" in word and not (Path(word) / JOURNAL).is_file():
        raise BadInput(
            f"--from: {word} holds no study.", f"Give the folder that has its {JOURNAL}."
        )
    study = open_study(flags.results_dir, word, None if is_local else flags.storage)
    taken = inherit_study(study, here)
    return taken, None if _is_own(study, flags) else _as_profile(taken)


def _is_own(study: StoredStudy, flags: StudyFlags) -> bool:
    """Says whether a study is among the user's own results, where nobody else can write it."""
    is_here = study.folder.resolve().parent == flags.results_dir.resolve()
    return is_here and not study.storage and not open_to_others(study.folder / JOURNAL)


def _as_profile(taken: Inheritance) -> Profile | None:
    """Puts a stored study file in the form whose commands and variables can be shown."""
    if "server" not in taken.study_file:
        return None
    spec = Document(data=deepcopy(taken.study_file)).check(StudySpec)
    return Profile.model_construct(
        format=FORMAT,
        settings={},
        server=spec.server,
        load=spec.load,
        baseline=spec.baseline,
        client_host=spec.client_host,
    )


def _refuse_other_server(taken: Inheritance, kind: object) -> None:
    was = section_of(taken.study_file, "server").get("kind")
    if not (was or kind):
        raise BadInput(
            f"--from: {taken.name} names no server to start.",
            "Add --server and --model, or --config.",
        )
    if was and kind and str(kind).strip().lower() != was:
        raise BadInput(
            f"--from: {taken.name} tuned a server of kind {was}, whose knobs {kind} does not have.",
            "Leave out --from to start afresh.",
        )


def _drop_what_gives_way(old: dict[str, Any], new: dict[str, Any], flags: StudyFlags) -> None:
    """Drops the old keys that would contradict the new file's, as those of flags are dropped."""
    server, load = section_of(new, "server"), section_of(new, "load")
    given = {key: value for key, value in (server | load).items() if value}
    as_flags = {"server_binary": given.get("binary"), "objective": new.get("objective")}
    drop_displaced(old, given | {name: value for name, value in as_flags.items() if value})
    if given.keys() & {"command", "entry"}:  # which run in the folder of their own file
        section_of(old, "server").pop("directory", None)
    if given.keys() & set(GENERATED_PROMPT_KEYS):
        section_of(old, "load").pop("input_data", None)
    if given.get("input_data", "random") != "random":
        for key in GENERATED_PROMPT_KEYS:
            section_of(old, "load").pop(key, None)
    # Or the old count of trials would cap a study that was given more time.
    if flags.given(*_BUDGETS) or new.keys() & set(_BUDGETS):
        for key in _BUDGETS:
            old.pop(key, None)


def _label(old: dict[str, Any], document: Document, source: str) -> None:
    """Has an error in a value that was taken name its source, and not a line of --config."""
    for name, value in old.items():
        keys = [(name, inner) for inner in value] if isinstance(value, dict) else [(name,)]
        for key in keys:
            if key not in document.lines:
                document.flags[key] = f"{'.'.join(key)}, taken from {source}"


def _merged(old: dict[str, Any], new: dict[str, Any], *, whole: bool = False) -> dict[str, Any]:
    """Writes `new` over `old`, key by key. A key with no value removes the old one.

    With `whole`, each value is replaced whole, as a knob's range is.
    """
    merged = dict(old)
    for key, value in new.items():
        if value is None and key in old:
            del merged[key]
        elif isinstance(value, dict) and isinstance(old.get(key), dict) and not whole:
            merged[key] = _merged(old[key], value, whole=key == "space")
        else:
            merged[key] = value
    return merged
