"""Prepare a problem whose rows are not in memory, in one read if the formula allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.build import Layout
from logitkit.errors import DataError
from logitkit.fitting.observations import Observations
from logitkit.fitting.options import Options
from logitkit.fitting.problem import (
    Problem,
    learn_encoder,
    make_block,
    model_columns,
    no_rows,
    pose,
    row_sums,
)
from logitkit.fitting.response import Outcome
from logitkit.fitting.targets import class_weights, coded_response
from logitkit.formula import Encoder
from logitkit.progress import progress_line
from logitkit.sources.chunks import Chunks, Merge, Piece, Step
from logitkit.sources.remote import RemoteSource
from logitkit.streaming.inputs import Inputs, read_inputs
from logitkit.streaming.sample import Sample
from logitkit.streaming.survey import LabelTally, Survey

# About how many numbers the survey of one part holds, its sample included.
_SURVEY_SIZE = 100_000


def prepare_streamed(first: Any, second: Any, options: Options) -> Problem:
    """Do as `gather` and `prepare` do, for a scan or Dask collections."""
    _refuse_unstreamable(options)
    try:
        return _prepare(read_inputs(first, second, options))
    except _SpelledUnalike as found:
        return _prepare(read_inputs(first, second, options, found.labels))


@dataclass
class _SpelledUnalike(Exception):
    """Each file was read by itself, and they disagree about the capitals of the response."""

    labels: list[str]


def _prepare(inputs: Inputs) -> Problem:
    options, chunks = inputs.options, inputs.chunks.held(_observation_bytes)
    reading = _Reading(inputs, chunks)
    encoder = None
    if inputs.columns is None:
        reading.gather(_nothing, _nothing)
    else:
        encoder = learn_encoder(inputs.formula, reading.gather, inputs.columns, options)
    survey, outcome, totals = reading.findings()

    multipliers = None if options.class_weight is None else class_weights(options, outcome, totals)
    sample = Sample.joined(survey.samples).reweighted()
    try:
        pilot = pose(sample, options, outcome, coded_response(sample, outcome), totals, encoder)
    except DataError:
        # Only the data itself can say which file has a bad value, and how many.
        chunks.fold(partial(_check_columns, encoder, outcome, options), _nothing)
        raise
    maker = _BlockMaker(options, outcome, encoder, pilot.layout, multipliers)
    source = RemoteSource(chunks.map(maker).held(_block_bytes), survey.rows, pilot.source)
    constant, saturated, sum_weights = 0.0, 0.0, float(pilot.totals.sum())
    if options.trials is not None:
        _, constant, saturated, sum_weights = source.reduce(row_sums)
    # The mean offset is left as the sample's, since it only sets where the solver starts.
    return replace(
        pilot,
        source=source,
        rows=survey.rows,
        sum_weights=sum_weights,
        dropped=survey.dropped,
        constant=constant,
        saturated=saturated,
        observations=None,
        has_fractional_weights=survey.has_fractional_weights,
        imputed=survey.imputed,
    )


def _refuse_unstreamable(options: Options) -> None:
    if options.strata is not None:
        raise DataError(
            "A conditional model needs all the rows of a stratum together, so it cannot be "
            "streamed or run on Dask. Read the data into memory, or leave out `strata`."
        )
    if options.solver is not None:
        raise DataError(
            "lk.GradientDescent would read all the data at every iteration. Leave out `solver`, "
            "and the exact fit takes a few reads."
        )


class _Reading:
    """Reads the data for the encoder, and takes the survey along on the first read."""

    def __init__(self, inputs: Inputs, chunks: Chunks) -> None:
        self._inputs, self._chunks = inputs, chunks
        self._findings: tuple[Survey, Outcome, Floats] | None = None

    def gather(self, summarise: Step, merge: Merge) -> Any:
        of_features = partial(_of_features, summarise)
        if self._findings:
            return self._chunks.fold(of_features, merge)
        with progress_line(self._inputs.options.progress, "Reading") as report:
            found = self._chunks.fold_pieces(
                partial(_with_survey, len(self._chunks.parts), of_features),
                partial(_merge_with_survey, self._inputs.from_files, merge),
                _SURVEY_SIZE,
                report,
            )
        if found is None or not found[0].rows:
            raise no_rows(found[0].dropped if found else {})
        survey, summary = found
        may_respell = self._inputs.may_respell and isinstance(survey.tally, LabelTally)
        if may_respell and (labels := survey.tally.one_spelling_each()):
            raise _SpelledUnalike(labels)
        self._findings = survey, *survey.tally.outcome(self._inputs.options)
        return summary

    def findings(self) -> tuple[Survey, Outcome, Floats]:
        assert self._findings is not None
        return self._findings


def _nothing(*_: Any) -> None:
    return None


def _of_features(summarise: Callable[..., Any], observations: Observations) -> Any:
    return summarise(observations.features, observations.frequencies())


def _with_survey(parts: int, other: Callable[[Observations], Any], piece: Piece) -> Any:
    return Survey.of(piece, parts), other(piece.value)


def _merge_with_survey(from_files: bool, merge: Merge, earlier: Any, later: Any) -> Any:
    return earlier[0].merge(later[0], from_files), merge(earlier[1], later[1])


def _check_columns(
    encoder: Encoder | None, outcome: Outcome, options: Options, observations: Observations
) -> None:
    if observations.rows:
        model_columns(observations.features, encoder, outcome, options)


@dataclass(frozen=True)
class _BlockMaker:
    options: Options
    outcome: Outcome
    encoder: Encoder | None
    layout: Layout
    multipliers: Floats | None

    def __call__(self, observations: Observations) -> Block | None:
        if not observations.rows:
            return None
        outcome, cluster = self.outcome, observations.cluster
        columns = model_columns(observations.features, self.encoder, outcome, self.options)
        response = coded_response(observations, outcome)
        rest = replace(observations, cluster=None)
        block = make_block(rest, columns, self.layout, outcome, response, self.multipliers)
        return block if cluster is None else replace(block, cluster=_cluster_keys(cluster))


def _cluster_keys(labels: Any) -> Integers:
    """Give each label a number that depends on nothing else, so that all blocks agree on it."""
    codes, found = pd.factorize(labels)
    distinct = pd.Series(np.asarray(found)).infer_objects()
    if distinct.dtype.kind in "iub":
        keys = distinct.to_numpy().astype(np.int64)
    elif distinct.dtype.kind == "f":  # a gap in a chunk turns its whole numbers into floats
        numbers = distinct.to_numpy(np.float64)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        keys = numbers.view(np.int64).copy()
        keys[is_whole] = numbers[is_whole]
    else:
        text = np.array([str(label) for label in distinct.tolist()], object)
        keys = pd.util.hash_array(text, categorize=False).view(np.int64)
    return np.asarray(keys[codes])


def _observation_bytes(observations: Observations) -> int:
    return 8 * int(observations.features.size + observations.rows)


def _block_bytes(block: Block) -> int:
    return 8 * (block.design.entries + block.design.rows)
