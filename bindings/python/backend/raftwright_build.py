"""The package's build backend: maturin, with what RocksDB's bindings need from the environment.

Variables that are set already are left alone, so it does nothing under scripts/with-rocksdb.
"""

import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def libclang(environment: Mapping[str, str]) -> dict[str, str]:
    """Points bindgen at the libclang that is a build requirement."""
    spec = importlib.util.find_spec("clang")
    if environment.get("LIBCLANG_PATH") or spec is None or spec.origin is None:
        return {}
    # That wheel has no headers of its own, so stddef.h comes from the C compiler.
    ask = [*shlex.split(environment.get("CC") or "cc"), "-print-file-name=include"]
    try:
        headers = subprocess.run(ask, check=True, capture_output=True, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"raftwright: building from source needs a C and C++ compiler: {error}")
    arguments = environment.get("BINDGEN_EXTRA_CLANG_ARGS", "")
    return {
        "LIBCLANG_PATH": str(Path(spec.origin).parent / "native"),
        "BINDGEN_EXTRA_CLANG_ARGS": f"{arguments} -isystem {shlex.quote(headers)}".strip(),
    }


def rocksdb(environment: Mapping[str, str]) -> dict[str, str]:
    """Takes the static library that scripts/with-rocksdb has cached, if it is there."""
    if environment.get("ROCKSDB_LIB_DIR"):
        return {}
    # The crate's version is as 0.19.0+11.8.1, and its bindings fit only that RocksDB.
    locked = r'name = "librocksdb-sys"\nversion = "[^"+]*\+([^"]*)"'
    [version] = re.findall(locked, Path("Cargo.lock").read_text(encoding="utf-8"))
    caches = Path(environment.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    cache = Path(environment.get("RAFTWRIGHT_BUILD_CACHE") or caches / "raftwright")
    cached = cache / f"rocksdb-{version}-static"
    if (cached / ".complete").exists():
        return {"ROCKSDB_LIB_DIR": str(cached), "ROCKSDB_STATIC": "1"}
    print(f"raftwright: compiling RocksDB {version} (about 20 minutes on two cores)", flush=True)
    if platform.machine() != "x86_64":
        return {}
    # RocksDB picks its CRC32C when it is compiled, and x86-64 has had SSE 4.2 since 2008.
    return {"RUSTFLAGS": f"{environment.get('RUSTFLAGS', '')} -C target-feature=+sse4.2".strip()}


def _prepare() -> None:
    os.environ.update(libclang(os.environ) | rocksdb(os.environ))


def build_wheel(*arguments: Any, **keywords: Any) -> str:
    """As maturin's."""
    _prepare()
    return maturin.build_wheel(*arguments, **keywords)


def build_editable(*arguments: Any, **keywords: Any) -> str:
    """As maturin's."""
    _prepare()
    return maturin.build_editable(*arguments, **keywords)
