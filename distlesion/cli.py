"""The command line: parse, call one verb, print its result."""

import argparse
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import distlesion
from distlesion.errors import TrainingError, UserError, printable

if TYPE_CHECKING:
    from distlesion.pipelines.grid import Result


def main(argv: Sequence[str] | None = None) -> int:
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
        if arguments.paths and arguments.verb in ("train", "demo"):
            raise UserError(
                f"'{arguments.paths[0]}' is not a setting; write KEY=VALUE, such as train.epochs=5."
            )
        return arguments.run(arguments)
    except UserError as error:
        return _stop(f"Error: {error}", 2)
    except TrainingError as error:
        return _stop(f"Error: {error}", 1)
    except BrokenPipeError:
        return 1
    except OSError as error:
        if not error.strerror:
            raise
        return _stop(
            f"Error: {error.strerror}: {error.filename or 'the disk'}; mend that and run this again.", 2
        )
    except KeyboardInterrupt:
        return _stop("Stopped. The same command continues from here.", 130)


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
    demo.add_argument("words", nargs="*", metavar="KEY=VALUE", help="settings, such as train.epochs=5")
    demo.add_argument(
        "--out", default="runs/demo", metavar="RUN", help="where to write (default: %(default)s)"
    )

    audit = verb("audit", _audit, "say what the data holds and what is wrong with it")
    audit.add_argument("words", nargs="+", metavar="DATA", help="folders or tables, and KEY=VALUE settings")
    audit.add_argument("--json", action="store_true", help="print every finding as JSON")

    train = verb("train", _train, "train an ensemble, or continue one")
    train.add_argument("recipe", metavar="RECIPE", help="quick, regnet-chi2, or a YAML file")
    train.add_argument("words", nargs="*", metavar="KEY=VALUE", help="settings, such as train.epochs=5")
    train.add_argument("--data", action="append", required=True, help="a folder or a table; may repeat")
    train.add_argument("--out", required=True, metavar="RUN", help="the folder for the model and its report")
    train.add_argument("--dry-run", action="store_true", help="print the plan and stop")

    predict = verb("predict", _predict, "give class probabilities for images")
    predict.add_argument("model", metavar="MODEL", help="a finished RUN")
    predict.add_argument(
        "words", nargs="+", metavar="IMAGES", help="files or folders, and KEY=VALUE settings"
    )
    predict.add_argument("--out", required=True, metavar="FILE.csv", help="where to write the predictions")
    return parser


def _demo(arguments: argparse.Namespace) -> int:
    result = distlesion.demo(arguments.out, arguments.settings)
    return _finish(result, arguments.out, shlex.quote(f"{os.path.normpath(arguments.out)}-data/images"))


def _train(arguments: argparse.Namespace) -> int:
    result = distlesion.train(
        arguments.recipe, arguments.data, arguments.out, arguments.settings, dry_run=arguments.dry_run
    )
    if arguments.dry_run:
        print(printable(result.plan))
        return 0
    return _finish(result, arguments.out, "IMAGES")


def _finish(result: "Result", out: str, images: str) -> int:
    metrics = result.metrics
    test, validation = (metrics[part]["balanced_accuracy"] for part in ("test", "validation"))
    rows = "synthetic test rows" if metrics["synthetic"] else "test rows"
    print(f"Balanced accuracy: {test:.3f} on {rows} ({validation:.3f} on validation rows)")
    print(printable(f"Report: {os.path.join(out, 'report.html')}"))
    print(printable(f"Next: distlesion predict {shlex.quote(out)} {images} --out predictions.csv"))
    return 0


def _audit(arguments: argparse.Namespace) -> int:
    from distlesion.data.audit_text import describe

    found = distlesion.audit(arguments.paths, arguments.settings)
    print(json.dumps(found.to_json(), indent=1) if arguments.json else describe(found))
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    errors = distlesion.predict(arguments.model, arguments.paths, arguments.out, arguments.settings).errors
    bad = sum(error is not None for error in errors)
    print(printable(f"Predicted {len(errors) - bad:,} of {len(errors):,} images: {arguments.out}"))
    return (
        _stop(f"Error: {bad:,} of the files could not be read; mend or remove those named above.", 2)
        if bad
        else 0
    )


def _stop(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status
