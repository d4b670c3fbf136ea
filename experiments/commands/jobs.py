"""What is timed. A job's `call` takes the folder of inputs, a size and a path to write to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

import distlesion

NO_RAY = "compute.ray=false"


@dataclass(frozen=True)
class Job:
    title: str
    sizes: tuple[int, int]
    call: Callable
    ways: tuple[str, ...] = ("CLI", "API")
    cached: bool = False  # whether the audit has seen its images
    slow: bool = False  # it runs only if --only names it


@dataclass(frozen=True)
class Verb:
    """One command, as a call and as words."""

    name: str
    inputs: list
    out: Path | None
    settings: list[str] = field(default_factory=list)
    flags: tuple[str, ...] = ()

    def __call__(self) -> None:
        paths = [*self.inputs, self.out] if self.out else self.inputs
        getattr(distlesion, self.name)(*paths, self.settings, **dict.fromkeys(self.flags, True))

    @property
    def words(self) -> list:
        inputs = [self.inputs[0], "--data", self.inputs[1]] if self.name in ("train", "tune") else self.inputs
        flags = [f"--{flag.replace('_', '-')}" for flag in self.flags]
        return [self.name, *inputs, *self.settings, *(["--out", self.out] if self.out else []), *flags]


def audit(kind: str, work: Path, size: int, out: Path) -> Verb:
    return Verb("audit", [work / f"{kind}-{size}"], None)


def plan(work: Path, size: int, out: Path) -> Verb:
    return Verb("train", ["demo", work / f"pictures-{size}"], out, [NO_RAY], ("dry_run",))


def predict(model: str, flags: tuple[str, ...], work: Path, size: int, out: Path) -> Verb:
    return Verb("predict", [work / model, work / f"ham-{size}/images"], out.with_suffix(".csv"), [], flags)


def evaluate(work: Path, size: int, out: Path) -> Verb:
    return Verb("evaluate", [work / "export", work / f"ham-{size}"], out)


def features(work: Path, size: int, out: Path) -> Verb:
    return Verb("predict", [work / "oct", work / f"scans-{size}"], out.with_suffix(".csv"))


def shap(work: Path, size: int, out: Path) -> Verb:
    return Verb("train", ["demo-oct", work / f"features-{size}/metadata.csv"], out, [NO_RAY])


def tune(work: Path, size: int, out: Path) -> Verb:
    settings = [NO_RAY, f"tune.trials={size}", "oct.boost.max_rounds=10"]
    return Verb("tune", ["demo-oct", work / "features-350/metadata.csv"], out, settings)


def export(work: Path, size: int, out: Path) -> Verb:
    return Verb("export", [work / f"networks-{size}"], out, ["prune=false"])


def serve(explain: bool, work: Path, size: int, out: Path) -> tuple[list, list[Path], dict]:
    files = sorted(work.glob("ham-10015/images/*"))[:size]
    return ["serve", work / "export", "port=0"], files, {"explain": explain}


def stage(name: str, work: Path, size: int, out: Path) -> Callable:
    """Imported late, as this process's memory would count towards that of the commands that it starts."""
    return getattr(import_module("stages"), name)(work, size, out)


API, HTTP = ("API",), ("HTTP",)
JOBS = {
    "audit": Job("`audit`, images", (100, 10_015), partial(audit, "ham")),
    "audit-large": Job(
        "`audit`, synthetic images", (10_000, 100_000), partial(audit, "pictures"), ("CLI",), slow=True
    ),
    "plan": Job("Reading and splitting (`--dry-run`), synthetic images", (1_000, 100_000), plan),
    "ingest": Job(
        "Decoding into the store, synthetic images", (1_000, 100_000), partial(stage, "ingest"), API
    ),
    "weights": Job(
        "Fitting 96 synthetic members' weights, images", (250, 25_000), partial(stage, "fit"), API
    ),
    "report": Job(
        "The same from their files, with intervals and report, images in each part",
        (250, 25_000),
        partial(stage, "report"),
        API,
    ),
    "predict": Job("`predict` with an export, images", (10, 10_015), partial(predict, "export", ())),
    "views": Job("`predict` with a run and 4 views, images", (10, 5_000), partial(predict, "views", ())),
    "explain": Job("`predict --explain`, images", (10, 1_000), partial(predict, "export", ("explain",))),
    "evaluate": Job("`evaluate` after an audit, images", (1_000, 10_015), evaluate, cached=True),
    "features": Job("OCT `predict` from masks, synthetic scans", (7, 1_001), features),
    "shap": Job("OCT `train` from features, with SHAP, synthetic scans", (350, 3_500), shap),
    "tune": Job("`tune` of XGBoost, trials", (2, 120), tune),
    "export": Job("`export`, networks", (1, 20), export),
    "serve": Job("`serve` to 20 clients, requests", (20, 2_000), partial(serve, False), HTTP),
    "serve-explain": Job("The same with heat maps", (20, 200), partial(serve, True), HTTP),
}
