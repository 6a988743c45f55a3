"""Runs a model in Ray Data's `map_batches`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray

from . import _source
from ._columns import Column, for_input, holds_arrays, read
from ._corten import Batcher, Session, allowed_cores
from ._errors import ConfigError, InputError
from ._records import ValueInfo
from ._tables import fit, names_in, require, require_once, side_by_side

_BATCHER_OPTIONS = ("pad", "trim", "axes", "max_batch_size", "verify")


class Predictor:
    """A callable class for `map_batches`, with one session for each actor.

    Batches may be in any format. Prefer `batch_format="pyarrow"`: as Ray makes numpy batches, it
    replaces a missing category with the last one.

    `model` is a path that every node can read, a URL, or bytes. `inputs` gives each input's
    column, or a list of columns to put side by side; the default is the column of its name.
    `outputs` names those wanted, or maps them to column names. Other columns are kept.

    `pad`, `trim`, `axes`, `max_batch_size` and `verify` are the Batcher's, through which columns of
    varying length go row by row. Any other keyword is an option of `Session`.
    """

    def __init__(
        self,
        model: _source.Path | _source.Memory,
        *,
        inputs: Mapping[str, str | Sequence[str]] | None = None,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self._batching = {name: options.pop(name) for name in _BATCHER_OPTIONS if name in options}
        self.session = Session(model, **{"intra_threads": _threads(), **options})
        self._batcher = Batcher(self.session, **self._batching) if self._batching else None
        self._columns = {name: name for name in self.session.input_names} | dict(inputs or {})
        wanted = [outputs] if isinstance(outputs, str) else outputs or self.session.output_names
        self._outputs = dict(wanted) if isinstance(wanted, Mapping) else {it: it for it in wanted}
        for side, given, known in [
            ("input", [*self._columns], self.session.input_names),
            ("output", [*self._outputs], self.session.output_names),
        ]:
            if unknown := [name for name in given if name not in known]:
                raise ConfigError(f"the model has no {side} {unknown[0]!r}; it has {known}")

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Give the batch's columns, and then one for each output."""
        names = list(batch) if isinstance(batch, Mapping) else names_in(batch)
        require_once(names, names)
        batch = {name: read(batch[name]) for name in names}
        if taken := [column for column in self._outputs.values() if column in batch]:
            raise InputError(
                f"an output would replace the column {taken[0]!r}; rename it in outputs"
            )
        ends = self.session.inputs
        feed = {end.name: self._gather(batch, end) for end in ends}
        if any(self._needs_rows(end, feed[end.name]) for end in ends):
            results = self._run_rows(feed)
        else:
            run = (self._batcher or self.session).run
            results = {name: _column(it) for name, it in run(feed, self._outputs.keys()).items()}
        rows = len(next(iter(batch.values())))
        if odd := [name for name, column in results.items() if column.shape[:1] != (rows,)]:
            raise InputError(
                f"output {odd[0]!r} does not have a row for each of the batch's {rows}"
            )
        return batch | {self._outputs[name]: column for name, column in results.items()}

    def _gather(self, batch: dict[str, Column], end: ValueInfo) -> Column:
        given = self._columns[end.name]
        names = [given] if isinstance(given, str) else given
        require(end, [*names], [*batch])
        if not isinstance(given, str):
            return side_by_side([batch[name] for name in names], end.element or "")
        column = batch[given]
        if holds_arrays(column):
            is_fixed = end.shape and all(type(size) is int for size in end.shape[1:])
            if not is_fixed or len({np.shape(row) for row in column}) > 1:
                return column
        return fit(column, end)

    def _needs_rows(self, end: ValueInfo, column: Column) -> bool:
        takes_one_row = bool(end.shape) and (end.shape or ())[0] == 1
        return takes_one_row or holds_arrays(column) or end.name in self._batching.get("pad", ())

    def _run_rows(self, feed: dict[str, Column]) -> dict[str, Column]:
        if self._batcher is None:
            self._batcher = Batcher(self.session)
        elements = {end.name: end.element or "" for end in self.session.inputs}
        requests = (
            {name: for_input(feed[name][row : row + 1], elements[name]) for name in feed}
            for row in range(len(next(iter(feed.values()))))
        )
        answers = list(self._batcher.map(requests, list(self._outputs)))
        shapes = {end.name: end.shape for end in self.session.outputs}

        def column(name: str) -> Column:
            values, shape = [answer[name][0] for answer in answers], shapes[name]
            # By the model's word, so that a column has one type in every batch.
            is_fixed = shape is not None and all(type(size) is int for size in shape[1:])
            return np.stack(values) if is_fixed and values else _column(values)

        return {name: column(name) for name in self._outputs}


def _threads() -> int | None:
    """The actor's share of the CPUs. With all of them, or outside Ray, the session chooses."""
    context: Any = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.get_actor_id() is None:
        return None
    share = max(1, int(context.get_assigned_resources().get("CPU", 1)))
    return share if share < allowed_cores() else None


def _column(values: Any) -> Column:
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
