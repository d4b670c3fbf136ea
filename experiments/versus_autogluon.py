"""`quick`, then AutoGluon MultiModal on the same split, with a time limit that is a multiple of quick's time.

    python -m venv ENV && ENV/bin/pip install autogluon.multimodal==1.6.3
    python experiments/versus_autogluon.py HAM10000 FOLDER ENV/bin/python [KEY=VALUE ...]

Both are timed from their start to their exit. Fetch the weights first. AutoGluon gets quick's strongest
backbone and our workers' allocator settings; autogluon_peer.py has what `tuned` changes.
"""

import argparse
from pathlib import Path

from timed import HEADER, timed, train

from distlesion.training.cohorts import WORKER_ENVIRONMENT

BACKBONE = "tf_efficientnet_b0.ns_jft_in1k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "folder", "python"):
        parser.add_argument(name, type=Path)
    parser.add_argument("settings", nargs="*", help="for quick")
    parser.add_argument("--ways", default="tuned:1,tuned:2", help="tuned or default, each with its multiple")
    parser.add_argument("--epochs", type=int, help="tuned's schedule; by default, two for each multiple")
    arguments = parser.parse_intermixed_args()
    data, folder = arguments.data, arguments.folder
    folder.mkdir(parents=True)

    own = train("quick", data, folder / "quick", arguments.settings)
    print(HEADER, own.row("quick"), sep="\n", flush=True)
    for way in arguments.ways.split(","):
        kind, multiple = way.split(":")
        limit, out = round(own.seconds * float(multiple)), folder / f"{kind}-{multiple}"
        command = [arguments.python, Path(__file__).with_name("autogluon_peer.py"), data]
        command += [folder / "quick" / "splits.csv", out, BACKBONE, limit]
        epochs = arguments.epochs or max(1, round(2 * float(multiple)))
        timing = timed(command + {"tuned": [epochs], "default": []}[kind], **WORKER_ENVIRONMENT)
        print(timing.row(f"AutoGluon, {kind}, with a limit of {limit / 60:.1f} minutes"), flush=True)


if __name__ == "__main__":
    main()
