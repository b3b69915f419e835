"""Prints which kernels' machine code differs between two commits, over the tests' models.

    python -m tests.kernel_diff [BEFORE [AFTER]] [--target NAME]... [--tests PATH]... [--code]

BEFORE is HEAD by default, and AFTER the working tree. Each side runs its own tests once for each
target, with this module as a pytest plugin that writes down every variant which they ask for.
"""

import argparse
import difflib
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
KEPT = ROOT / ".pytest_cache" / "kernel_diff"
TARGETS = ("sse2", "avx2", "avx512", "neon")

_DIGEST = re.compile(r"-[0-9a-f]{32}\b")
_LABEL = re.compile(r"\.L\w+")

# The plugin, which runs inside the commit that is being read.

_variants = {}


def pytest_sessionstart(session):
    from dataflow.native.codegen.builder import Builder
    from dataflow.native.codegen.target import host
    from dataflow.native.jit.kernel import Kernel

    target, compiled = host(), Kernel._compiled

    def recorded(kernel, variant, form):
        code = compiled(kernel, variant, form)
        label = f"{code.name} {variant} {list(form)}"
        if label not in _variants:
            k = Builder("kernel", target)
            kernel.generate(k, **kernel.signature.receive(k, variant, form), **variant)
            _variants[label] = _DIGEST.sub("", k.finish())
        return code

    Kernel._compiled = recorded


def pytest_sessionfinish(session):
    from dataflow.native.codegen.target import host

    target = host()
    record = {"machine": [target.triple, target.cpu, target.features], "variants": _variants}
    Path(os.environ["KERNEL_DIFF_RECORD"]).write_text(json.dumps(record))


# The command.


def record_of(commit, target, tests):
    """The target's machine, and each variant's LLVM text by label. No commit means this tree."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), Path(scratch) / "record.json"
        if commit is not None:
            commit = _git("rev-parse", commit).decode()
            KEPT.mkdir(parents=True, exist_ok=True)
            path = KEPT / hashlib.sha256(repr((commit, target, tests)).encode()).hexdigest()
            if path.exists():
                return json.loads(path.read_text())
            with tarfile.open(fileobj=io.BytesIO(_git("archive", commit.strip()))) as archive:
                archive.extractall(folder, filter="data")
        tree = ROOT if commit is None else folder
        shutil.copy(__file__, folder / "kernel_diff.py")
        environment = {
            "DATAFLOW_TEST_OBJECTS": str(ROOT / ".pytest_cache" / "objects"),
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(tree), str(folder)]),
            "KERNEL_DIFF_RECORD": str(folder / "record.json"),
        }
        # Kernel tests run twice, against a guard page at the start and at the end. Once will do.
        command = [sys.executable, "-m", "pytest", "-q", "-p", "kernel_diff", "-k", "not start"]
        ran = subprocess.run(
            [*command, "--target", target, *tests], cwd=tree, env=environment, capture_output=True
        )
        if ran.returncode:
            sys.exit(f"{(ran.stdout + ran.stderr).decode()}\nThe tests fail on {commit or tree}.")
        return json.loads(Path(shutil.move(folder / "record.json", path)).read_text())


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def instructions(text, machine):
    """The assembly of a module, without comments, and with labels numbered in order of use."""
    import llvmlite.binding as llvm

    from dataflow.native.jit import compiler

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, cpu, features = machine
    maker = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
    labels = defaultdict(lambda: f".L{len(labels)}")
    assembly = maker.emit_assembly(compiler._optimized(text, maker))
    return _LABEL.sub(lambda found: labels[found[0]], assembly).splitlines()


def differences(before, after, shows_code=False):
    """A line for each kernel that differs. Variants whose LLVM text is alike are not compiled."""
    old, new = before["variants"], after["variants"]
    changes = defaultdict(lambda: defaultdict(list))
    for label in sorted(old.keys() | new.keys()):
        kinds = changes[label.split()[0]]
        if label not in new:
            if old[label] not in new.values():
                kinds["gone"].append(label)
        elif label not in old:
            if new[label] not in old.values():
                kinds["new"].append(label)
        elif old[label] != new[label]:
            sides = [
                instructions(one["variants"][label], one["machine"]) for one in (before, after)
            ]
            if sides[0] != sides[1]:
                kinds["changed"].append((label, *sides))
    for name, kinds in changes.items():
        if not kinds:
            continue
        line = f"{name}: " + ", ".join(f"{len(some)} {kind}" for kind, some in kinds.items())
        if changed := kinds.get("changed", []):
            lengths = [sum(len(change[side]) for change in changed) for side in (1, 2)]
            line += f" ({lengths[0]} lines of assembly became {lengths[1]})"
        yield line
        for label, *sides in changed if shows_code else ():
            yield from difflib.unified_diff(*sides, label, label, lineterm="")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("before", nargs="?", default="HEAD")
    parser.add_argument("after", nargs="?", help="the working tree by default")
    parser.add_argument("--target", action="append", help=f"{', '.join(TARGETS)} by default")
    parser.add_argument("--tests", action="append", help="tests/dataflow/native by default")
    parser.add_argument("--code", action="store_true", help="also print how the assembly differs")
    options = parser.parse_args()
    tests, any_differ = options.tests or ["tests/dataflow/native"], False
    for target in options.target or TARGETS:
        before, after = (record_of(one, target, tests) for one in (options.before, options.after))
        print(f"target {target}: {len(before['variants'])} variants, now {len(after['variants'])}")
        for line in differences(before, after, options.code):
            any_differ = True
            print(f"  {line}")
    sys.exit(any_differ)


if __name__ == "__main__":
    main()
