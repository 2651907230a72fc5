"""A record of one run of a model."""

import os
from dataclasses import dataclass, field

from portable_gemm.porting.entries import Layer, Ranking, RecordedProduct, Run
from portable_gemm.porting.record_file import read_record, write_record
from portable_gemm.porting.sampling import Array


@dataclass(frozen=True, eq=False)
class Record:
    run: Run
    layers: list[Layer]
    outputs: list[Layer]
    products: list[RecordedProduct]
    samples: Array  # Those of each layer in turn, and then of each output.
    rankings: list[Ranking] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_record(path, self)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Record":
        return Record(**read_record(path))
