"""Runs random kernels on tilepy and on NumPy, and reports those that differ, shrunk."""

import argparse
import collections
import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .case import read_cases
from .families import FAMILIES, generate
from .shrink import shrink
from .worker import Worker


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python tests/fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="run the cases in these files and no random ones")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="of seeds")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no kernel after this time")
    parser.add_argument("--family", choices=FAMILIES, help="by default the seed chooses")
    parser.add_argument(
        "--target", help="cuda, hip, cpu or a GPU to simulate; by default the seed chooses one to simulate"
    )
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one kernel")
    parser.add_argument("--shrink", type=float, default=20, help="seconds for the first failure with each symptom")
    parser.add_argument("--save", type=Path, help="write all failing cases to this file")
    parser.add_argument("--remarks", action="store_true", help="count the kernels that got each remark")
    parser.add_argument("--show", action="store_true", help="print the cases and run nothing")
    return parser.parse_args()


def cases_of(options):
    for path in options.files:
        for number, case in enumerate(read_cases(path.read_text())):
            yield f"{path.name}:{number}", dataclasses.replace(case, target=options.target or case.target)
    for seed in range(options.first, options.first + options.count * (not options.files)):
        yield f"seed {seed}", generate(seed, options.family, options.target)


class Campaign:
    def __init__(self, options):
        self.options, self.cases, self.lock = options, cases_of(options), threading.Lock()
        self.start = time.monotonic()
        self.kinds, self.paths, self.remarks = (collections.Counter() for _ in range(3))
        self.failures = collections.defaultdict(list)  # the names, by symptom

    def take(self):
        with self.lock:
            return next(self.cases, None) if time.monotonic() - self.start < self.options.seconds else None

    def record(self, name, outcome):
        """Whether this is the first failure of its kind."""
        with self.lock:
            self.kinds[outcome.kind] += 1
            self.paths.update(outcome.paths)
            self.remarks.update(outcome.remarks if self.options.remarks else ())
            if outcome.failed:
                self.failures[outcome.symptom].append(name)
            return outcome.failed and len(self.failures[outcome.symptom]) == 1

    def report(self, name, case, outcome, aloud):
        comments = "".join(f"## {line}\n" for line in f"{name}: {outcome.kind}: {outcome.detail}".splitlines()[:12])
        with self.lock:
            if aloud:
                print(comments + case.dumps(), flush=True)
            if self.options.save:
                with self.options.save.open("a") as file:
                    print(comments + case.dumps(), file=file)

    def work(self):
        with Worker(self.options.timeout) as worker:
            while taken := self.take():
                name, case = taken
                outcome = worker.check(case)
                is_new = self.record(name, outcome)
                if is_new and outcome.kind != "timeout":
                    case, outcome = shrink(case, outcome, worker.check, self.options.shrink)
                if outcome.failed:
                    self.report(name, case, outcome, aloud=is_new and self.options.shrink)

    def summarize(self):
        for remark, count in sorted(self.remarks.items()):
            print(f"{count:5} x {remark}")
        for symptom, names in sorted(self.failures.items(), key=lambda item: -len(item[1])):
            print(f"{len(names):5} x {symptom}: {', '.join(names[:6])}")
        print("reached:", ", ".join(f"{path} {count}" for path, count in self.paths.most_common()))
        tally = ", ".join(f"{count} {kind}" for kind, count in self.kinds.most_common())
        print(f"{tally} in {time.monotonic() - self.start:.0f} s")


def main():
    options = parse_arguments()
    if options.show:
        for name, case in cases_of(options):
            print(f"## {name}\n{case.dumps()}")
        return 0
    if options.save:
        options.save.write_text("")
    campaign = Campaign(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(campaign.work) for _ in range(options.jobs)]:
                job.result()
        finally:
            options.seconds = 0
    campaign.summarize()
    return int(bool(campaign.failures))
