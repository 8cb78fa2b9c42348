"""Switches the live knobs of a running server from block to block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from autotune.files.server_section import ServerSpec
from autotune.host.process.running import Running
from autotune.knobs import Settings
from autotune.servers.catalog import process_settings
from autotune.study.mode import Start
from autotune.study.runs.run import Run


class Switch:
    """Holds one block's values at a time. `changed` sets some for as long as it is entered."""

    def __init__(
        self,
        blocks: Sequence[Settings],
        changed: Callable[[Settings], AbstractContextManager[None]],
    ) -> None:
        self._blocks, self._changed = blocks, changed
        self._held: Settings | None = None
        self.stack = ExitStack()

    def to(self, number: int) -> None:
        """Sets the values of the block of that number, unless the last block had the same."""
        if self._blocks[number] != self._held:
            self.back()
            self.stack.enter_context(self._changed(self._blocks[number]))
            self._held = self._blocks[number]

    def back(self) -> None:
        self._held = None
        self.stack.close()


@contextmanager
def switch_for(start: Start, running: Running, spec: ServerSpec) -> Iterator[Switch]:
    """Yields the switch of a trial's own server, whose threads need no undoing."""
    assert start.run.switching

    @contextmanager
    def changed(block: Settings) -> Iterator[None]:
        with start.owner.changed(block):
            running.switch_to(process_settings(start.run.settings | block, spec))
            yield

    switch = Switch(start.run.switching.blocks, changed)
    with switch.stack:
        yield switch


def sides_of(run: Run) -> list[list[int]]:
    """Numbers the baseline's blocks of a confirmation, and then the candidate's."""
    if run.role != "confirm" or not run.switching:
        return []
    is_baseline = [run.is_baseline_block(block) for block in run.switching.blocks]
    return [[n for n, each in enumerate(is_baseline) if each == side] for side in (True, False)]
