"""Fits TF Serving's knobs to the opened models, and to the user's own batching file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from autotune.errors import BadInput, Problem
from autotune.knobs import BATCH_LIMIT, EXECUTION_SIZE, Knob, Settings, Value, normalise
from autotune.servers.kinds.tfserving.batcher import Batcher
from autotune.servers.kinds.tfserving.batching import batch_rows, batching_values
from autotune.servers.kinds.tfserving.batching_costs import reasons_against
from autotune.servers.kinds.tfserving.knobs import (
    BATCHING,
    FALLBACKS,
    tfserving_guesses,
    tfserving_knobs,
)
from autotune.servers.kinds.tfserving.neighbours import OtherModel
from autotune.servers.kinds.tfserving.saved_model import SavedModel
from autotune.servers.server import Demand, Share


@dataclass(frozen=True)
class ModelKnobs:
    """Chooses what a study may search, so that no request fails that is served today."""

    model: SavedModel | None  # None for a demo, which can batch and need not be built yet
    batcher: Batcher
    inert: Collection[str]
    max_rows: int | None

    def knobs(self, cpus: int, visible: int, demand: Demand, env: Mapping[str, str]) -> list[Knob]:
        demand = self._with_max_rows(demand)
        batches = self._can_batch() or self.batcher.own is not None
        knobs = [
            knob
            for knob in _knobs_under(self.batcher.own, cpus, visible, demand, env)
            if knob.name not in self.inert and (batches or knob.name in FALLBACKS)
        ]
        if any(knob.name == BATCH_LIMIT and int(knob.default) < demand.rows for knob in knobs):
            raise BadInput(
                f"Requests of {demand.rows} rows must be served, and the batching file's "
                f"{BATCH_LIMIT} is lower.",
                "Lower --batch-size or --max-rows, or raise that limit.",
            )
        if self._held_back(demand):
            return [replace(k, named_only=True) if k.name == BATCHING[0] else k for k in knobs]
        return knobs

    def guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        return tfserving_guesses(cpus, self._with_max_rows(demand), self._can_batch())

    def problems(self, demand: Demand | None) -> list[Problem]:
        """Says why batching is not searched, if it is not."""
        problems = []
        for which in self._unbatchable():
            cause = f"{which} cannot batch: not every input and output starts with a free size."
            problems.append(Problem(cause, "Export it with a first dimension of None."))
        return problems + self._held_back(demand) if demand else problems

    def _can_batch(self) -> bool:
        return not self._unbatchable()

    def _unbatchable(self) -> list[str]:
        """Words each measured model that cannot batch. One such keeps batching from them all."""
        own = ["The model"] if self.model and not self.model.can_batch else []
        mixed = (other for other in self.batcher.mixed if other.model and not other.model.can_batch)
        return [*own, *(f"The model {other.name} of the mix" for other in mixed)]

    def _batched_along(self) -> list[OtherModel]:
        """Lists the other models that get the same batching."""
        return [*self.batcher.mixed, *self.batcher.swept_along()]

    def _held_back(self, demand: Demand) -> list[Problem]:
        """Says why batching is not searched unasked: it would fail requests that are served now."""
        if demand.may_refuse or self.batcher.own is not None or BATCHING[0] in self.inert:
            return []
        if not (self.model and self._can_batch()):
            return []
        return reasons_against(self.model, self._batched_along())

    def _with_max_rows(self, demand: Demand) -> Demand:
        """Raises the demand's rows to the most that any request or warm-up record has."""
        # Warm-up goes through the batcher, so a record above the limit stops the model loading.
        models = [self.model, *(other.model for other in self._batched_along())]
        warmup_rows = max((model.warmup_rows for model in models if model), default=0)
        rows = max(demand.rows, self.max_rows or 1, warmup_rows)
        return replace(demand, rows=rows, usual_rows=demand.usual_rows or demand.rows)


def with_defaults(settings: Mapping[str, Value], batching: Any | None, share: Share) -> Settings:
    """Gives every knob's value. Settings that split requests and name no limit are given none."""
    visible = max(share.cpus, share.visible_cpus)
    values = normalise(settings, _knobs_under(batching, share.cpus, visible, share.demand, {}))
    if EXECUTION_SIZE in settings and BATCH_LIMIT not in settings and batching is None:
        values.pop(BATCH_LIMIT, None)
    return values


def _knobs_under(
    batching: Any | None, cpus: int, visible: int, demand: Demand, env: Mapping[str, str]
) -> list[Knob]:
    """Lists the knobs, with the batching file's values as their defaults."""
    knobs = tfserving_knobs(cpus, visible, demand, env)
    if batching is None:
        return knobs
    own = {"enable_batching": True} | batching_values(batching)
    knobs = [replace(knob, default=own.get(knob.name, knob.default)) for knob in knobs]
    automatic = (0, batch_rows(batching))
    return [replace(k, automatic=automatic) if k.name == EXECUTION_SIZE else k for k in knobs]
