"""Tables and comparisons shared by the tests of the formula layer."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd

from logitkit.formula import Encoder, parse
from logitkit.formula.encoder_json import SavedEncoder, convert


def sample_table(rows=80, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.integers(0, 2, rows),
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 9, rows),
            "n": rng.integers(1, 30, rows),
            "k": rng.permutation(np.arange(rows) % 3 + 1),
            "flag": rng.random(rows) < 0.5,
            "g": rng.permutation(np.resize(["b", "a", "C"], rows)),
            "h": pd.Categorical(np.resize(["low", "high"], rows), ["low", "high"]),
            "my col": rng.normal(size=rows),
        }
    )


def learn(text, frame, **options):
    return Encoder.learn(parse(text), _whole(frame), frame.columns, **options)


def learn_frame(frame, **options):
    return Encoder.learn(None, _whole(frame), frame.columns, **options)


def from_plain(plain):
    return convert(plain, SavedEncoder).restored()


def _whole(frame):
    return lambda summarise, merge: summarise(frame)


def dense(encoder, frame, **options):
    """Write out the model matrix, with NaN in the rows that cannot be scored."""
    encoded = encoder.encode(frame, **options)
    matrix = np.zeros((encoded.rows, len(encoder.names) + 1))  # The last column takes position -1.
    matrix[:, 0] = encoder.intercept
    for position, column in zip(encoded.numeric_positions, encoded.numeric, strict=True):
        matrix[:, position] = column
    for codes, places, positions, values in encoded.coded:
        assert (codes >= 0).all()
        matrix[np.arange(encoded.rows), np.append(positions, -1)[places[codes]]] = (
            1 if values is None else values
        )
    if encoded.unscorable is not None:
        matrix[encoded.unscorable] = np.nan
    return matrix[:, :-1]


class Chunks:
    """A `gather` that counts its reads, and pickles what a cluster would have to send."""

    def __init__(self, frames):
        self.frames = frames  # A column named "weight" holds the weights.
        self.reads = 0

    def __call__(self, summarise, merge):
        self.reads += 1
        summarise, merge = pickle.loads(pickle.dumps((summarise, merge)))
        parts = (
            summarise(f, f.weight.to_numpy(float) if "weight" in f else None) for f in self.frames
        )
        return reduce(merge, (pickle.loads(pickle.dumps(part)) for part in parts))

    def learn(self, text, **options):
        return Encoder.learn(parse(text), self, self.frames[0].columns, **options)
