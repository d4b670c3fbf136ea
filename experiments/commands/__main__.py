"""Time and peak memory of every command but the training of networks, on a small and on a large input.

python experiments/commands HAM10000 WORK [--only JOB ...]

The first call writes the inputs into WORK. A CLI time is that of a whole process. An API time is that of one
call in a process that has made a small call before. Caches start empty, unless a job says otherwise. No job
starts Ray, and the networks are tiny, so that the commands are measured and not the networks.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from inputs import prepare
from jobs import JOBS
from timing import by_api, by_cli, by_http


def apart(function, *arguments):
    """In a new process, since a peak of memory stays with a process and passes to its children."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ham10000", type=Path, help="the folder with images/ and HAM10000_metadata.csv")
    parser.add_argument("work", type=Path)
    usual = [name for name, job in JOBS.items() if not job.slow]
    parser.add_argument("--only", nargs="*", choices=JOBS, default=usual)
    options = parser.parse_args()
    apart(prepare, options.ham10000.resolve(), work := options.work.resolve())
    print("| Job | Through | Small | Time | Peak | Large | Time | Peak |\n" + "| --- " * 8 + "|")
    for job in map(JOBS.get, options.only):
        for way in job.ways:
            if way == "API":
                found = apart(by_api, job, work)
            else:
                found = [(by_cli if way == "CLI" else by_http)(job, work, size) for size in job.sizes]
            cells = [
                f"{size:,} | {seconds:.{1 if seconds >= 1 else 2}f} s | {peak / 1e9:.2f} GB"
                for size, (seconds, peak) in zip(job.sizes, found, strict=True)
            ]
            print(f"| {job.title} | {way} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
