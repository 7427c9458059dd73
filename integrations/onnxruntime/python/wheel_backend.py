"""Builds the wheel for pip (PEP 517), with nothing but cargo and the standard library.

Usage: wheel_backend.py FOLDER LIBRARY

As a script it packs a library that is built already, and prints the wheel's path.
"""

import base64
import hashlib
import json
import platform
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import tomllib

CRATE = Path(__file__).resolve().parent.parent
PACKAGE = "onnxruntime_ep_lapilli"


def build_library() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    try:
        cargo = subprocess.run(command, cwd=CRATE, stdout=subprocess.PIPE, check=True, text=True)
    except FileNotFoundError:
        raise SystemExit("cargo is missing: install Rust, or use the wheel that scripts/package makes") from None
    messages = map(json.loads, cargo.stdout.splitlines())
    return next(Path(each["filenames"][0]) for each in messages if each.get("target", {}).get("name") == PACKAGE)


def platform_tag() -> str:
    # Python's own tag can name two architectures there, and the library has one.
    if sys.platform == "darwin":
        return f"macosx_11_0_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


def pack(folder: Path, library: Path) -> Path:
    project = tomllib.loads((CRATE / "pyproject.toml").read_text())["project"]
    version = tomllib.loads((CRATE / "Cargo.toml").read_text())["package"]["version"]
    info, tag = f"{PACKAGE}-{version}.dist-info", f"py3-none-{platform_tag()}"
    licenses = sorted(CRATE.parent.parent.glob("LICENSE-*"))
    metadata = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"License-Expression: {project['license']}",
        *(f"License-File: {path.name}" for path in licenses),
        f"Requires-Python: {project['requires-python']}",
    ]
    files = {
        f"{PACKAGE}/__init__.py": (CRATE / "python" / PACKAGE / "__init__.py").read_bytes(),
        f"{PACKAGE}/py.typed": b"",
        f"{PACKAGE}/{library.name}": library.read_bytes(),
        **{f"{info}/licenses/{path.name}": path.read_bytes() for path in licenses},
        f"{info}/METADATA": "".join(f"{line}\n" for line in metadata).encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: lapilli\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = folder / f"{PACKAGE}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            # With no date, the same files give the same wheel.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    return pack(Path(wheel_directory), build_library()).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise SystemExit("there is no source archive, since the plug-in is built from the whole repository")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    print(pack(Path(sys.argv[1]), Path(sys.argv[2])))
