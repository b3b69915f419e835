"""Keeps the tests' compiled kernels by their generated code.

The product's cache is keyed by all of its source, so any edit makes it compile every kernel again.
This one lies behind it, and sends to LLVM only the kernels whose code the edit has changed.
"""

import hashlib
import importlib.util
import inspect
import os
import re

#: The end of a kernel's symbol, which stands for the source and the variant.
_DIGEST = re.compile(r"(?<=-)[0-9a-f]{32}\b")


def install(patch, folder):
    if importlib.util.find_spec("llvmlite") is None:
        return
    import llvmlite

    from dataflow.native.codegen.target import host, processor
    from dataflow.native.jit import compiler, mcjit
    from tests import emulation

    translate = compiler.object_file
    settings = [inspect.getsource(one) for one in (compiler._optimized, mcjit.machine_for)]
    if translate is emulation.object_file:
        settings += [inspect.getsource(emulation), processor()]
    folder.mkdir(parents=True, exist_ok=True)

    def object_file(text):
        digests = dict.fromkeys(_DIGEST.findall(text))
        # Each stand-in is as long as its digest, so the object file can have them swapped back.
        stand_ins = {digest: f"{number:z>32}" for number, digest in enumerate(digests)}
        plain = _DIGEST.sub(lambda found: stand_ins[found[0]], text)
        key = repr((plain, settings, llvmlite.__version__, host()))
        path = folder / hashlib.sha256(key.encode()).hexdigest()
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(translate(plain))
            partial.replace(path)
        code = path.read_bytes()
        for digest, stand_in in stand_ins.items():
            code = code.replace(stand_in.encode(), digest.encode())
        return code

    patch.setattr(compiler, "object_file", object_file)
