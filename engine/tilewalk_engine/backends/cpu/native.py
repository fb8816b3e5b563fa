"""Compiles LLVM text to machine code, through a cache in memory and one on disk."""

import hashlib
import os
import sys
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from llvmlite import binding

from tilewalk_engine.backends.cpu.target import Target

_KEPT_IN_MEMORY = 64
_KEPT_ON_DISK = 2_000
_DIGEST_BYTES = hashlib.sha256().digest_size

# Windows has only LLVM's older linker, which may put code and its constants far apart.
_HAS_JIT_LINK = sys.platform != "win32"
_NEAR = {"reloc": "pic", "codemodel": "small"}
_ANYWHERE = {"reloc": "static", "codemodel": "jitdefault"}

_lock = threading.Lock()  # LLVM's context is not thread safe
_loaded: OrderedDict[str, Any] = OrderedDict()
_library_numbers = count()


@dataclass(frozen=True)
class Library:
    """Loaded code. It is unloaded when nothing holds it any more."""

    symbols: Any
    was_cached: bool

    def address(self, name: str) -> int:
        return int(self.symbols[name])


def load(
    text: str,
    names: list[str],
    target: Target,
    folder: Path | None,
    imports: Mapping[str, Library] | None = None,
) -> Library:
    """Return the functions `names` of the module `text`. `imports` must never be unloaded."""
    key = hashlib.sha256(f"{_versions()}\n{target}\n{text}".encode()).hexdigest()
    with _lock:
        was_cached = True
        if key not in _loaded:
            path = folder / f"{key}.o" if folder else None
            image = _read(path) if path else None
            if image is None:
                image, was_cached = _compile(text, target), False
                if path:
                    _write(path, image)
            _loaded[key] = _link(image, names, imports or {})
            if len(_loaded) > _KEPT_IN_MEMORY:
                _loaded.popitem(last=False)
        _loaded.move_to_end(key)
        return Library(_loaded[key], was_cached)


@cache
def _versions() -> str:
    return f"{version('tilewalk')} {version('llvmlite')} {binding.get_process_triple()}"


@cache
def _machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        target.processor, target.features, opt=2, **(_NEAR if _HAS_JIT_LINK else _ANYWHERE)
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=_HAS_JIT_LINK)


def optimised(text: str, target: Target) -> Any:
    """The code is already fused and vectorised, so a few passes do, and compile quickly."""
    machine = _machine(target)
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return module


def _compile(text: str, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(optimised(text, target)))


def _link(image: bytes, names: list[str], imports: Mapping[str, Library]) -> Any:
    library = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name in names:
        library.export_symbol(name)
    for name, provider in imports.items():
        library.import_symbol(name, provider.address(name))
    return library.link(_linker(), f"tilewalk{next(_library_numbers)}")


def _read(path: Path) -> bytes | None:
    """A damaged or missing file only means compiling again."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, image = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return image if hashlib.sha256(image).digest() == digest else None


def _write(path: Path, image: bytes) -> None:
    with suppress(OSError):  # a full disk must not fail a job for the sake of a cache
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(image).digest() + image)
        Path(file.name).replace(path)
        if len(files := list(path.parent.iterdir())) > _KEPT_ON_DISK:
            for oldest in sorted(files, key=os.path.getmtime)[: _KEPT_ON_DISK // 4]:
                oldest.unlink()
