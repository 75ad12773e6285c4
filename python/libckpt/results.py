"""What the commands return. The fields are those of the JSON results, which docs/json.md describes."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Note:
    """A note or a warning."""

    level: Literal["info", "warning"]
    text: str


@dataclass(frozen=True)
class File:
    """A file that was read or written."""

    name: str
    bytes: int


@dataclass(frozen=True)
class Origin:
    """A checkpoint that was read."""

    name: str
    format: str
    layout: str
    compression: str | None
    world_size: int | None
    step: int | None
    files: list[File]


@dataclass(frozen=True)
class Output:
    """A checkpoint that was written."""

    format: str
    tensors: int
    files: list[File]
    dry_run: bool


@dataclass(frozen=True)
class Totals:
    """Tied tensors count once for each name in `tensors`, and only once in the others."""

    tensors: int
    elements: int
    bytes: int


@dataclass(frozen=True)
class Renamed:
    """How the names in one state dict or optimizer changed."""

    path: str
    optimizer: bool
    names: int
    changed: int
    unchanged: list[str]


@dataclass(frozen=True)
class Result:
    """What every command returns. It is true if the program would exit with 0."""

    ok: bool
    notes: list[Note]

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Quantization:
    scheme: str
    parameters: int | None


@dataclass(frozen=True)
class ParameterGroup:
    parameters: int
    settings: dict[str, Any]


@dataclass(frozen=True)
class Optimizer:
    keys: Literal["name", "index"]
    parameters_with_state: int
    state_names: list[str]
    groups: list[ParameterGroup]


@dataclass(frozen=True)
class Part:
    """A model or an optimizer in a checkpoint."""

    path: str
    role: str
    totals: Totals
    batch_norm_statistics: int
    wrappers: list[str]
    quantization: Quantization | None
    optimizer: Optimizer | None


@dataclass(frozen=True)
class Metric:
    name: str
    value: float


@dataclass(frozen=True)
class RunCheckpoint:
    name: str
    other_names: list[str]
    epoch: int | None
    step: int | None
    metric: Metric | None
    bytes: int
    damage: str | None


@dataclass(frozen=True)
class Run:
    """A trainer's output folder."""

    trainer: str
    best: list[str]
    checkpoints: list[RunCheckpoint]


@dataclass(frozen=True)
class Statistics:
    min: float
    max: float
    mean: float
    std: float
    zero_share: float
    zeros: int
    nans: int
    infinities: int


@dataclass(frozen=True)
class TensorFacts:
    path: str
    dtype: str
    shape: list[int]
    bytes: int
    device: str
    tied_to: str | None
    stats: Statistics | None


@dataclass(frozen=True)
class InspectResult(Result, Origin):
    totals: Totals
    dtypes: dict[str, Totals]
    parts: list[Part]
    run: Run | None
    classes: list[str]
    metadata: dict[str, str]
    tensors: list[TensorFacts]


@dataclass(frozen=True)
class PrefixChange:
    from_: str
    to: str
    keys: int


@dataclass(frozen=True)
class Likeness:
    """How the keys were matched to those of another checkpoint."""

    changes: list[PrefixChange]
    unexpected: list[str]
    missing: list[str]
    other_shape: list[str]


@dataclass(frozen=True)
class RenameResult(Result):
    input: Origin
    renamed: list[Renamed]
    output: Output
    like: Likeness | None


@dataclass(frozen=True)
class Simplified:
    path: str
    was: str
    became: str | None


@dataclass(frozen=True)
class ConvertResult(Result):
    input: Origin
    found: Totals
    renamed: list[Renamed]
    simplified: list[Simplified]
    dequantized: int
    cast: int
    output: Output


@dataclass(frozen=True)
class ReshardResult(Result):
    input: Origin
    output: Output
    recipe: str


@dataclass(frozen=True)
class ExportResult(Result):
    input: Origin
    kind: Literal["model", "adapter"]
    prefix: str
    dtype: str | None
    checked_against: str | None
    from_base: list[str]
    merged_layers: int
    replaced: list[str]
    output: Output


@dataclass(frozen=True)
class TransferResult(Result):
    input: Origin
    kept: list[str]
    replaced: list[str]
    added: list[str]
    dropped: list[str]
    kept_elements: int
    elements: int
    output: Output


@dataclass(frozen=True)
class AverageResult(Result):
    inputs: list[Origin]
    output: Output


@dataclass(frozen=True)
class Difference:
    """The fields that do not apply to its `kind` are None."""

    kind: str
    path: str
    first: str | None
    second: str | None
    keys: int | None
    elements: int | None
    changed: int | None
    max_absolute: float | None
    max_relative: float | None
    relative_l2: float | None
    new_nans: int | None
    new_infinities: int | None


@dataclass(frozen=True)
class ModuleChange:
    path: str
    tensors: int
    changed_tensors: int
    relative_l2: float


@dataclass(frozen=True)
class DiffResult(Result):
    same: bool
    tensors_compared: int
    differences: list[Difference]
    modules: list[ModuleChange]

    def __bool__(self) -> bool:
        raise TypeError("`if diff(a, b)` could be read either way; test the result's `same`")


@dataclass(frozen=True)
class HashedFile:
    name: str
    sha256: str | None
    expected: str | None
    ok: bool | None


@dataclass(frozen=True)
class HashedTensor:
    name: str
    digest: str


@dataclass(frozen=True)
class HashedWeights:
    name: str
    path: str
    role: str
    digest: str
    tensors: list[HashedTensor] | None


@dataclass(frozen=True)
class HashResult(Result):
    """It has either `files`, or with `weights=True` the other two."""

    files: list[HashedFile] | None
    scheme: str | None
    weights: list[HashedWeights] | None


@dataclass(frozen=True)
class Finding:
    kind: str
    fails: bool
    subject: str
    text: str


@dataclass(frozen=True)
class CheckResult(Result):
    input: Origin
    passed: bool
    tensors: int
    tensors_without_checksum: int
    findings: list[Finding]


@dataclass(frozen=True)
class Lost:
    path: str
    parameter: str
    reason: str
    filled: bool


@dataclass(frozen=True)
class RecoverResult(Result):
    rescued: int
    unverified: int
    lost: list[Lost]
    output: Output


@dataclass(frozen=True)
class Published:
    name: str
    format: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class PublishResult(Result):
    input: Origin
    files: list[Published]
    manifest: str
    weights_digest: str
    totals: Totals
    batch_norm_statistics: int
    dry_run: bool


@dataclass(frozen=True)
class PackedFile:
    name: str
    bytes: int
    sha256: str | None


@dataclass(frozen=True)
class PackResult(Result):
    files: list[PackedFile]
    bytes: int
    packed_bytes: int | None
    bytes_from_base: int
    dry_run: bool
