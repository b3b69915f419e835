"""Fuzz for a while: every way of running a model must agree.

The models are random graphs, such graphs over sequences of shapes, chains of barriers and loops,
and mutated test models, which may also be refused.

The work is done in child processes, so a crash or a hang is one more finding. Each finding is
kept in a file that `--replay` runs again.
"""

import argparse
import faulthandler
import multiprocessing
import os
import pickle
import random
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import hypothesis
import onnx
import pytest

from tests import guards
from tests.fuzz import chains, templates
from tests.fuzz.agreement import SETTINGS, assert_agreement, cases
from tests.fuzz.corpus import absent_operators, add_node_tests, read_corpus
from tests.fuzz.mutations import mutated
from tests.fuzz.patterns import PATTERNS
from tests.fuzz.sized_steps import SIZED_STEPS
from tests.fuzz.survival import assert_runs_or_is_refused, origin

CHECKS = {
    "graphs": assert_agreement,
    "shapes": templates.assert_templates_agree,
    "chains": chains.assert_chains_agree,
    "mutations": assert_runs_or_is_refused,
}
CORPUS_TESTS = ["tests/nodes"]
CORPUS_TESTS += [f"tests/dataflow/{part}" for part in ("loading", "native", "passes", "planning")]
SHIFT_SECONDS = 20  # of one child; compiled code is never freed
HANG_SECONDS = 15
LOOP_SECONDS = 2


class Worker:
    """Tells its parent of each case before it starts, and of each failure."""

    def __init__(self, pipe, seed, seconds, corpus):
        self.pipe, self.seed, self.corpus = pipe, seed, corpus
        self.deadline = time.monotonic() + seconds

    def graphs(self):
        self.draw("graphs", cases(*[None] * len(PATTERNS), *PATTERNS))

    def shapes(self):
        self.draw("shapes", templates.cases(*[None] * len(PATTERNS), *PATTERNS, *SIZED_STEPS))

    def chains(self):
        self.draw("chains", chains.cases())

    def draw(self, kind, strategy):
        @hypothesis.settings(SETTINGS, max_examples=30, phases=["generate"])
        @hypothesis.given(strategy)
        def some_graphs(case):
            self.attempt(kind, case)

        while time.monotonic() < self.deadline:
            hypothesis.seed(self.seed)(some_graphs)()
            self.seed += 1

    def mutations(self):
        draws = random.Random(self.seed)
        while time.monotonic() < self.deadline:
            path = draws.choice(draws.choice(self.corpus))
            data, feeds = mutated(draws, *pickle.loads(path.read_bytes()))
            with pytest.MonkeyPatch.context() as patch:
                if draws.random() < 0.8:
                    guards.guard_buffers(patch, draws.choice(guards.SIDES))
                signal.alarm(LOOP_SECONDS if b"Loop" in data else 0)  # it may be endless
                try:
                    self.attempt("mutations", data, feeds)
                    signal.alarm(0)
                except KeyboardInterrupt:
                    pass

    def attempt(self, kind, *case):
        self.pipe.send(("start", pickle.dumps((kind, case))))
        try:
            CHECKS[kind](*case)
        except Exception as error:
            where = "" if isinstance(error, AssertionError) else f"{error!r} at {origin(error)}"
            self.pipe.send(("failure", " ".join((where or str(error)).split())))


def work(kind, *arguments):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    if sys.platform == "linux":  # an allocation that no limit checks must not take the machine
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, resource.getrlimit(resource.RLIMIT_AS)[1]))
    guards.poison_arenas(pytest.MonkeyPatch())
    getattr(Worker(*arguments), kind)()


def shift(kind, *arguments):
    """Each case that a child starts, with None; and again with what went wrong, if anything."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(kind, theirs, *arguments))
    child.start()
    theirs.close()
    case = b""
    try:
        while ours.poll(HANG_SECONDS):
            event, content = ours.recv()
            case = content if event == "start" else case
            yield case, None if event == "start" else content
        os.kill(child.pid, signal.SIGUSR1)  # prints where it is
        child.join(0.2)
        yield case, f"hang: no answer in {HANG_SECONDS} s"
    except EOFError:
        child.join()
        if child.exitcode:
            yield case, f"crash: exit code {child.exitcode}"
    finally:
        child.kill()
        child.join()


def fuzz(kinds, seconds, seed, folder):
    corpus = read_corpus(folder / "corpus") if "mutations" in kinds else []
    deadline, draws = time.monotonic() + seconds, random.Random(seed)
    tried, findings = Counter(), Counter()
    while (left := deadline - time.monotonic()) > 0:
        kind = kinds[0]
        length = min(SHIFT_SECONDS, left, seconds / len(kinds))
        for case, failure in shift(kind, draws.getrandbits(32), length, corpus):
            tried[kind] += failure is None
            if failure is None:
                continue
            same_fault = re.match(r".*?\.py:\d+( is passed on: \w+)?|[^:]*:\D{0,40}|.*", failure)[0]
            findings[same_fault] += 1
            if findings[same_fault] == 1 or failure.startswith(("crash", "hang")):
                path = folder / f"finding-{seed}-{findings.total()}"
                path.write_bytes(case)
                print(f"{path}: {failure[:400]}", flush=True)
        kinds = [*kinds[1:], kind]
    counts = ", ".join(f"{count} {kind}" for kind, count in tried.items())
    print(f"seed {seed}: {counts}; {findings.total()} failures of {len(findings)} kinds")
    return bool(findings)


def record_corpus(folder):
    """Failures there are the test suite's business, and only make the corpus smaller."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "pytest", "-qq", "-rN", "--tb=no", "-p", "tests.fuzz.corpus"]
    environment = os.environ | {"FUZZ_CORPUS": str(folder)}
    subprocess.run([*command, *CORPUS_TESTS], env=environment, stdout=subprocess.DEVNULL)
    add_node_tests(folder)


def replay(path):
    kind, case = pickle.loads(path.read_bytes())
    try:
        print(onnx.printer.to_text(onnx.load_from_string(case[0])) if case[1:] else "", case[-1])
    except Exception:
        traceback.print_exc(0)
    faulthandler.enable()
    guards.poison_arenas(pytest.MonkeyPatch())
    for side in (None, *guards.SIDES):
        with pytest.MonkeyPatch.context() as patch:
            if side and kind == "mutations":
                guards.guard_buffers(patch, side)
            CHECKS[kind](*case)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", choices=CHECKS)
    parser.add_argument("--folder", type=Path, default=Path(".fuzz"))
    parser.add_argument("--keep-corpus", action="store_true", help="use the last run's models")
    parser.add_argument("--replay", type=Path, metavar="FINDING")
    options = parser.parse_args()
    if options.replay:
        return replay(options.replay)
    kinds = [options.only] if options.only else list(CHECKS)
    options.folder.mkdir(exist_ok=True)
    absent = []
    if "mutations" in kinds and not options.keep_corpus:
        record_corpus(options.folder / "corpus")
        if absent := absent_operators(options.folder / "corpus"):
            print(f"no test runs a small model that holds {', '.join(absent)}")
    return fuzz(kinds, 60 * options.minutes, options.seed, options.folder) or bool(absent)


if __name__ == "__main__":
    sys.exit(main())
