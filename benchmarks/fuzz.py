"""Spoil many small files of every kind that mmps reads, and use each: python -m benchmarks.fuzz

A file passes if it gives a sound result, or an error that names it. A traceback, a hang, a result
that is not finite, or more than 3 GB of memory fails it. To see one failure again, give its target
with --only, its seed with --seed, and --files 1. Linux only.
"""

import argparse
import faulthandler
import logging
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from mmps.tables import text_table
from tests.fuzzing.harness import REFUSED, USED, numbers, outcome
from tests.fuzzing.targets import SHARES, make_targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of each target's first file")
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES))
    args = parser.parse_args()

    faulthandler.enable()
    logging.disable()
    rows, total = [], sum(SHARES[name] for name in args.only)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        targets = make_targets(Path(folder))
        _cap_memory(3 * 2**30)
        for name in args.only:
            sound, counts, start = numbers(targets[name].use()), Counter(), time.process_time()
            for seed in range(args.seed, args.seed + args.files * SHARES[name] // total):
                verdict = outcome(targets[name], sound, seed)
                counts[verdict] += 1
                if verdict not in (USED, REFUSED):
                    print(f"{name}, seed {seed}, {verdict!a}", file=sys.stderr)
            failed = counts.total() - counts[USED] - counts[REFUSED]
            seconds = round(time.process_time() - start)
            rows.append([name, counts.total(), counts[USED], counts[REFUSED], failed, seconds])
    rows.append(["all", *(sum(column) for column in list(zip(*rows, strict=True))[1:])])
    print(text_table(["", "files", "used", "refused", "failed", "CPU seconds"], rows))
    sys.exit(rows[-1][4] > 0)


def _cap_memory(spare):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, mapped + spare))


if __name__ == "__main__":
    main()
