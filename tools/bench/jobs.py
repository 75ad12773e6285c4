"""What the benchmark times, against what, and to which target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """Commands run in a folder where the input is `in`, and may write `out`.

    Beside a `ddp` input lie an equal `copy`, an `other` in which every tensor differs, and a `new` one with
    another head. Beside an `fp8` input lies its dequantized `result`, and beside a `llama` its `adapter`.
    """

    name: str
    kind: str  # of input, as the script that writes it names it
    ours: str
    limit: str | None
    python: str | None
    target: float | None = None  # the most that ours may take of the limit's time, or else of Python's
    cold: bool = False
    size: float | None = None  # in bytes, instead of --gigabytes
    most_mib: int = 128
    share_of_python: float | None = None  # a second target, for a job that has a limit too
    on_xfs: bool = False


CP = "cp in out"
CP_R = "cp -r in out"
SHA256 = "openssl dgst -sha256 in"
STRIP = "ckpt strip-prefix in out"
CONSOLIDATE = "ckpt consolidate in out"
EXPORT = "ckpt export in out"
TO_DCP = "ckpt reshard in out --to dcp --world-size 6"
TO_DEEPSPEED = "ckpt reshard in out --to deepspeed"
DCP_TO_TORCH_SAVE = "snippet consolidate in out"
ZERO_TO_FP32 = "python in/zero_to_fp32.py in out"
DS_TO_UNIVERSAL = "snippet universal in out"

JOBS = [
    Job("strip-prefix", "ddp", STRIP, CP, "snippet strip in out", 1.0),
    Job("convert", "ddp", "ckpt convert in out --format safetensors", CP, "snippet safetensors in out", 1.0),
    Job(
        "strip-prefix --sync",
        "ddp",
        f"{STRIP} --sync",
        "sh -c 'cp in out; sync out'",
        "snippet synced in out",
        0.9,
    ),
    Job(
        "convert to bfloat16", "ddp", "ckpt convert in out --dtype bfloat16", CP, "snippet cast in out", 0.85
    ),
    Job("diff, equal files", "ddp", "ckpt diff in copy", "cat in copy", "snippet diff in copy", 0.9),
    Job("diff, all changed", "ddp", "ckpt diff in other", "cat in other", "snippet distance in other", 1.2),
    Job("check", "ddp", "ckpt check in", "cat in", "snippet check in", 2.0),
    Job("inspect --stats", "ddp", "ckpt inspect in --stats", "cat in", "snippet statistics in", 1.2),
    Job("hash", "ddp", "ckpt hash in", SHA256, "snippet sha256 in", 1.05),
    Job("hash --weights", "ddp", "ckpt hash --weights in", SHA256, "snippet digest in", 0.6),
    Job("publish", "ddp", "ckpt publish in out --name model", SHA256, None, 1.3),
    Job("transfer", "ddp", "ckpt transfer in out --to new", CP, "snippet transfer in new out", 0.8),
    Job("strip-prefix, cold", "ddp", STRIP, CP, None, cold=True),
    Job(
        "convert --dequantize",
        "fp8",
        "ckpt convert in out --dequantize --format safetensors",
        "cp result out",
        None,
        1.0,
        size=1e9,
    ),
    Job(
        "average --last 5",
        "run",
        "ckpt average in --last 5 -o out",
        "sh -c 'cat in/checkpoint-*'",
        "snippet average in out",
    ),
    Job("consolidate DCP", "dcp", CONSOLIDATE, CP_R, DCP_TO_TORCH_SAVE, 1.2),
    Job("reshard DCP to DeepSpeed", "dcp", TO_DEEPSPEED, CP_R, None, 1.2),
    Job("consolidate DCP, cold", "dcp", CONSOLIDATE, CP_R, None, 1.1, cold=True),
    Job("consolidate ZeRO-2", "zero2", CONSOLIDATE, CP_R, ZERO_TO_FP32, 1.2),
    Job("reshard ZeRO-2 to DeepSpeed", "zero2", TO_DEEPSPEED, CP_R, DS_TO_UNIVERSAL, 1.2),
    Job("consolidate ZeRO-3", "zero3", CONSOLIDATE, CP_R, ZERO_TO_FP32, 1.2),
    Job("reshard ZeRO-3 to DeepSpeed", "zero3", TO_DEEPSPEED, CP_R, DS_TO_UNIVERSAL, 1.2),
    Job("reshard ZeRO-3 to DCP", "zero3", TO_DCP, CP_R, None, 1.2),
    Job("consolidate ZeRO-3, cold", "zero3", CONSOLIDATE, CP_R, None, cold=True),
    Job("consolidate column shards", "columns", CONSOLIDATE, CP_R, DCP_TO_TORCH_SAVE, 2.0),
    Job("reshard column shards", "columns", TO_DCP, CP_R, None, 2.0),
    Job("consolidate channels_last", "channels-last", CONSOLIDATE, CP_R, DCP_TO_TORCH_SAVE, 2.0),
    Job("reshard channels_last", "channels-last", TO_DCP, CP_R, None, 2.0),
    Job("export", "llama", EXPORT, CP_R, "snippet resave in out", 1.0),
    Job(
        "merge-lora",
        "llama",
        "ckpt merge-lora in adapter out",
        CP_R,
        "snippet merge in adapter out",
        1.5,
        share_of_python=0.2,
    ),
    Job("consolidate mp_rank", "llama-mp-rank", CONSOLIDATE, CP_R, None, 1.0),
    Job("export mp_rank", "llama-mp-rank", EXPORT, CP_R, None, 1.0),
    Job("consolidate torch_dist", "llama-torch-dist", CONSOLIDATE, CP_R, None, 1.0),
    Job("export torch_dist", "llama-torch-dist", EXPORT, CP_R, None, 1.0),
    Job("consolidate 256 ranks", "ranks-256", CONSOLIDATE, CP_R, None, 2.0, size=0.5e9),
    Job("consolidate 1,024 ranks", "ranks-1024", CONSOLIDATE, CP_R, None, 2.0, size=2e9),
    Job(
        "reshard 6,000 tensors for 64 ranks",
        "layers-6000",
        "ckpt reshard in out --to dcp --world-size 64",
        CP,
        None,
        size=0.5e9,
        most_mib=256,
    ),
    Job(
        "convert a transposed matrix", "transposed", "ckpt convert in out --format safetensors", CP, None, 2.0
    ),
    Job("strip-prefix --reflink", "ddp", f"{STRIP} --reflink", "cat in", None, 1.0, on_xfs=True),
    Job(
        "consolidate ZeRO-3 --reflink",
        "zero3",
        f"{CONSOLIDATE} --reflink",
        "sh -c 'cat in/*/*'",
        None,
        1.0,
        on_xfs=True,
    ),
    Job("inspect 10,000 tensors", "tensors-10000", "ckpt inspect in", None, "snippet inspect in"),
    Job("strip-prefix, 10,000 tensors", "tensors-10000", STRIP, None, "snippet strip in out"),
    Job(
        "inspect 100,000 tensors",
        "tensors-100000",
        "ckpt inspect in",
        None,
        "snippet inspect in",
        0.1,
        most_mib=512,
    ),
    Job(
        "strip-prefix, 100,000 tensors",
        "tensors-100000",
        STRIP,
        None,
        "snippet strip in out",
        0.08,
        most_mib=200,
    ),
    Job("strip-prefix, one tensor", "one-tensor", STRIP, CP, None, size=5 << 30),
    Job("strip-prefix, ten times the size", "large", STRIP, CP, None, cold=True, size=20e9),
]
