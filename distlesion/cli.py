"""The command line: parse, call one verb, print its result."""

import argparse
import atexit
import io
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import distlesion
from distlesion.core.errors import TrainingError, UserError, printable
from distlesion.core.memory import collect_rarely

if TYPE_CHECKING:
    from distlesion.workflow.training import Result

_RECIPES = "quick, standard, best, regnet-chi2, isic2019, isic2019-small, light-cnn, oct, oct-retina"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Without `argv`, it reads `sys.argv`."""
    status: list[int] = []
    if argv is None:
        atexit.register(_leave, status)  # the first to be registered runs last
        if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal cannot encode
            sys.stdout.reconfigure(errors="backslashreplace")
    status.append(_run(argv))
    return status[0]


def _leave(status: list[int]) -> None:
    """Exits once the other exit handlers have run, to save the second that freeing PyTorch's objects takes.

    `gc.freeze` would save that too, but Triton would then report its frozen objects as leaks.
    """
    if status:
        for stream in filter(None, (sys.stderr, sys.stdout)):
            with suppress(OSError):
                stream.flush()
        os._exit(status[0])


def _run(argv: Sequence[str] | None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments, rest = _parser().parse_known_args(argv)
        words = arguments.words + rest
        if options := [word for word in rest if word.startswith("-")]:
            raise UserError(f"There is no option {options[0]}; see 'distlesion {arguments.verb} --help'.")
        arguments.settings = [
            word for word in words if re.match(r"[\w.]+=", word) and not os.path.exists(word)
        ]
        arguments.paths = [word for word in words if word not in arguments.settings]
        arguments.oct = arguments.verb == "demo" and arguments.paths == ["oct"]
        if (
            arguments.paths
            and arguments.verb in ("train", "adapt", "tune", "demo", "export", "serve", "doctor")
            and not arguments.oct
        ):
            raise UserError(
                f"'{arguments.paths[0]}' is not a setting; write KEY=VALUE, such as train.epochs=5."
            )
        if arguments.verb != "serve":  # a server runs for long, so it keeps normal garbage collection
            collect_rarely()
        status = arguments.run(arguments)
        print(end="", flush=True)  # so that a result that cannot be written is an error
        return status
    except UserError as error:
        return _stop(f"Error: {error}", 2)
    except TrainingError as error:
        return _stop(f"Error: {error}", 1)
    except BrokenPipeError:
        return 1
    except OSError as error:
        return _stop(f"Error: {_cause(error)}; mend that and run this again.", 2)
    except KeyboardInterrupt:
        return _stop("Stopped. The same command continues from here.", 130)


def _cause(error: OSError) -> str:
    """The error in one line. Some libraries raise OSError with no error number and several lines."""
    cause = (error.strerror or str(error)).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return f"{cause}: {error.filename}" if error.filename else cause


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see '{self.prog} --help'.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="distlesion", description=distlesion.__doc__, epilog="New here? Try: distlesion demo"
    )
    parser.add_argument("--version", action="version", version=distlesion.__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        parser = verbs.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        parser.set_defaults(run=run)
        return parser

    demo = verb("demo", _demo, "train on built-in synthetic pictures, with no download")
    demo.add_argument(
        "words", nargs="*", metavar="KEY=VALUE", help="settings; put 'oct' first for the OCT demo"
    )
    demo.add_argument("--out", metavar="RUN", help="where to write (default: runs/demo or runs/demo-oct)")

    audit = verb("audit", _audit, "say what the data holds and what is wrong with it")
    audit.add_argument("words", nargs="+", metavar="DATA", help="folders or tables, and KEY=VALUE settings")
    audit.add_argument("--json", action="store_true", help="print every finding as JSON")

    train = verb("train", _train, "train a model, or continue one")
    tune = verb("tune", _tune, "search a recipe's settings on validation rows, or continue a search")
    adapt = verb("adapt", _train, "teach a trained model your own data, as a new run")
    adapt.add_argument("recipe", metavar="MODEL", help="a finished RUN or an export")
    for each in (train, tune):
        each.add_argument("recipe", metavar="RECIPE", help=f"{_RECIPES}, or a YAML file")
    for each, result in ((train, "the model"), (tune, "best.yaml"), (adapt, "the new model")):
        each.add_argument("words", nargs="*", metavar="KEY=VALUE", help="settings, such as train.epochs=5")
        each.add_argument("--data", action="append", required=True, help="a folder or a table; may repeat")
        each.add_argument(
            "--out", required=True, metavar="RUN", help=f"the folder for {result} and its report"
        )
    for each in (train, adapt):
        each.add_argument("--dry-run", action="store_true", help="print the plan and stop")

    predict = verb("predict", _predict, "give class probabilities for images")
    predict.add_argument("model", metavar="MODEL", help="a finished RUN or an export")
    predict.add_argument(
        "words", nargs="+", metavar="IMAGES", help="files or folders, and KEY=VALUE settings"
    )
    predict.add_argument("--out", required=True, metavar="FILE.csv", help="where to write the predictions")
    predict.add_argument("--metadata", metavar="TABLE", help="the images' patient fields, or OCT pitches")
    predict.add_argument("--explain", action="store_true", help="also write heat maps, to FILE.html")

    embed = verb("embed", _embed, "write a vector of features for each image")
    embed.add_argument("model", metavar="MODEL", help="a finished RUN or an export")
    embed.add_argument("words", nargs="+", metavar="IMAGES", help="files or folders, and KEY=VALUE settings")
    embed.add_argument("--out", required=True, metavar="FILE.parquet", help="where to write the features")

    evaluate = verb("evaluate", _evaluate, "score a model on other labelled data")
    evaluate.add_argument("model", metavar="MODEL", help="a finished RUN or an export")
    evaluate.add_argument(
        "words", nargs="+", metavar="DATA", help="folders or tables, and KEY=VALUE settings"
    )
    evaluate.add_argument("--out", required=True, metavar="DIR", help="the folder for the report")

    compare = verb("compare", _compare, "set runs or evaluations side by side, on the test rows they share")
    compare.add_argument(
        "words", nargs="+", metavar="RESULT", help="runs or evaluations, the baseline first, and KEY=VALUE"
    )
    compare.add_argument("--out", required=True, metavar="DIR", help="the folder for the report")

    export = verb("export", _export, "write a small model that predicts without torch")
    export.add_argument("source", metavar="RUN", help="a finished run")
    export.add_argument("words", nargs="*", metavar="KEY=VALUE", help="prune=false keeps every member")
    export.add_argument("--out", required=True, metavar="MODEL", help="the folder to write")

    serve = verb("serve", _serve, "offer a model as a web page and an API")
    serve.add_argument("model", metavar="MODEL", help="a finished RUN or an export")
    serve.add_argument("words", nargs="*", metavar="KEY=VALUE", help="settings, such as port=8000")

    doctor = verb("doctor", _doctor, "check this machine or cluster")
    doctor.add_argument("words", nargs="*", metavar="KEY=VALUE", help="settings of the run that you plan")
    doctor.add_argument("--out", metavar="RUN", help="also check that every node can write there")
    return parser


def _demo(arguments: argparse.Namespace) -> int:
    out = arguments.out or ("runs/demo-oct" if arguments.oct else "runs/demo")
    result = distlesion.demo(out, arguments.settings, oct=arguments.oct)
    return _finish(result, out, shlex.quote(f"{os.path.normpath(out)}-data/images"))


def _tune(arguments: argparse.Namespace) -> int:
    sweep = distlesion.tune(arguments.recipe, arguments.data, arguments.out, arguments.settings)
    best = os.path.join(arguments.out, "best.yaml")
    data = [word for path in arguments.data for word in ("--data", path)]
    print(printable(sweep.describe()))
    print(printable(f"Report: {os.path.join(arguments.out, 'report.html')}"))
    print(printable(f"Next: {shlex.join(['distlesion', 'train', best, *data, '--out', 'RUN'])}"))
    return 0


def _evaluate(arguments: argparse.Namespace) -> int:
    from distlesion.reporting.wording import score_lines

    metrics = distlesion.evaluate(arguments.model, arguments.paths, arguments.out, arguments.settings)
    test, kind = metrics["test"], " (synthetic images, or a model trained on such)" * metrics["synthetic"]
    print(printable(score_lines(test, f"{test['images']:,} {test['per']}s{kind}")))
    _name_pages(arguments.out)
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    from distlesion.reporting.comparison_page import describe_comparison

    metrics = distlesion.compare(arguments.paths, arguments.out, arguments.settings)
    print(printable(describe_comparison(metrics)))
    print(printable(f"Report: {os.path.join(arguments.out, 'report.html')}"))
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from distlesion.reporting.wording import lead_score, score_lines

    metrics = distlesion.export(arguments.source, arguments.out, arguments.settings)
    if metrics["pruned"]:
        run, rows = metrics["source"], "synthetic " * metrics["synthetic"] + "test rows"
        for key, name in (("members", "Members"), ("passes", "Network passes an image")):
            print(f"{name}: {metrics['size'][key]:,} of {run['size'][key]:,}")
        print(printable(score_lines(metrics["test"], f"{rows} (the run has {lead_score(run['test']):.3f})")))
    print(printable(f"Model card: {os.path.join(arguments.out, 'README.md')}"))
    print(printable(f"Next: distlesion predict {shlex.quote(arguments.out)} IMAGES --out predictions.csv"))
    return 0


def _serve(arguments: argparse.Namespace) -> int:
    distlesion.serve(arguments.model, arguments.settings)
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    checks = distlesion.doctor(arguments.out, arguments.settings)
    print(printable("\n".join(map(str, checks))))
    return 0 if all(check.passed for check in checks) else 2


def _train(arguments: argparse.Namespace) -> int:
    result = (distlesion.adapt if arguments.verb == "adapt" else distlesion.train)(
        arguments.recipe, arguments.data, arguments.out, arguments.settings, dry_run=arguments.dry_run
    )
    if arguments.dry_run:
        print(printable(result.plan))
        return 0
    return _finish(result, arguments.out, "IMAGES")


def _finish(result: "Result", out: str, images: str) -> int:
    from distlesion.reporting.wording import lead_score, score_lines

    metrics = result.metrics
    validation = lead_score(metrics["validation"])
    noun = "lesions" if metrics["test"].get("per") == "lesion" else "rows"
    rows = f"synthetic test {noun}" if metrics["synthetic"] else f"test {noun}"
    print(printable(score_lines(metrics["test"], f"{rows} ({validation:.3f} on validation {noun})")))
    if change := metrics.get("adapted", {}).get("all", {}).get("balanced_accuracy", {}).get("difference"):
        print("Change from the first model: {value:+.3f} ({low:+.3f} to {high:+.3f})".format(**change))
    _name_pages(out)
    print(printable(f"Next: distlesion predict {shlex.quote(out)} {images} --out predictions.csv"))
    return 0


def _name_pages(out: str) -> None:
    print(printable(f"Report: {os.path.join(out, 'report.html')}"))
    print(printable(f"Cases (patient data): {os.path.join(out, 'cases.html')}"))


def _audit(arguments: argparse.Namespace) -> int:
    from distlesion.auditing.text import describe

    found = distlesion.audit(arguments.paths, arguments.settings)
    print(json.dumps(found.to_json(), indent=1) if arguments.json else describe(found))
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    found = distlesion.predict(
        arguments.model,
        arguments.paths,
        arguments.out,
        arguments.settings,
        metadata=arguments.metadata,
        explain=arguments.explain,
    )
    errors, failing = found.errors, "lesions" if found.lesions else "files"
    bad = sum(error is not None for error in errors)
    print(printable(f"Predicted {len(errors) - bad:,} of {len(errors):,} {found.per}s: {arguments.out}"))
    return _stop(f"Error: {bad:,} of the {failing} could not be predicted; see above.", 2) if bad else 0


def _embed(arguments: argparse.Namespace) -> int:
    found = distlesion.embed(arguments.model, arguments.paths, arguments.out, arguments.settings)
    (count, width), bad = found.features.shape, sum(error is not None for error in found.errors)
    what = f"{width:,} features of {found.network}" + ", which learned from synthetic data" * found.synthetic
    print(printable(f"Embedded {count - bad:,} of {count:,} images ({what}): {arguments.out}"))
    return _stop(f"Error: {bad:,} of the files could not be embedded; see above.", 2) if bad else 0


def _stop(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status
