"""How a kind of server reads a running one of its own."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

from autotune.servers.live.draft import Draft
from autotune.servers.live.subject import Subject
from autotune.servers.programs import find_program


class LiveReader(ABC):
    """Writes a running server into a study file. The defaults suit one whose flags we set."""

    def __init__(self, process_names: Sequence[str] = ()) -> None:
        self._names = process_names

    def knows_flags(self, pid: int, argv: Sequence[str]) -> bool:
        """Says whether a process is this kind's server, although it has another name."""
        return False

    @abstractmethod
    def describe(self, subject: Subject, draft: Draft, model_name: str | None) -> None:
        """Writes its model, its flags and its baseline."""

    def describe_program(self, subject: Subject, draft: Draft) -> None:
        """Writes the binary of a server that runs outside a container."""
        binary = find_program(subject.program, subject.cwd, subject.env.get("PATH", ""))
        if not binary and os.path.basename(subject.executable) in self._names:
            binary = subject.executable
        draft.server["binary"] = binary

    def describe_entry_point(self, subject: Subject, draft: Draft) -> tuple[tuple[str, ...], bool]:
        """Gives as much of a container's entry point as lets a trial's command through.

        It also says whether that part starts the program. If not, the binary is written.
        """
        assert subject.container
        words, starts_program = self._entry_point(subject)
        if subject.container.spec.entrypoint and not words:
            draft.note(
                "Its entry point would not pass flags on, so a study starts the server directly."
            )
        if not starts_program and subject.program not in self._names:
            by_path = "/" in subject.program
            draft.server["binary"] = subject.absolute(subject.program) if by_path else None
        return words, starts_program

    def passes_flags_on(self, subject: Subject, entry_point: Sequence[str]) -> bool:
        """Says whether an entry point that adds flags of its own lets ours beat them."""
        return False

    def _entry_point(self, subject: Subject) -> tuple[tuple[str, ...], bool]:
        assert subject.container
        spec = subject.container.spec
        words = spec.entrypoint or ()
        names = list(map(os.path.basename, words))
        program = os.path.basename(subject.program)
        if "-c" in words:
            return (), False
        if program in names:
            return words[: names.index(program) + 1], True
        if not spec.entrypoint_takes_flags:
            return words, False
        return (words, True) if self.passes_flags_on(subject, words) else ((), False)
