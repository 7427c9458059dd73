"""Locates lapilli's execution provider, for `onnxruntime.register_execution_provider_library`."""

import sys
from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]

_LIBRARIES = {"win32": "onnxruntime_ep_lapilli.dll", "darwin": "libonnxruntime_ep_lapilli.dylib"}


def get_library_path() -> str:
    """The path of the plug-in's shared library."""
    path = Path(__file__).resolve().parent / _LIBRARIES.get(sys.platform, "libonnxruntime_ep_lapilli.so")
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: install the wheel that was built for this system")
    return str(path)


def get_ep_name() -> str:
    """The `ep_name` of lapilli's entries in `onnxruntime.get_ep_devices()`."""
    return "LapilliExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all the providers in the library."""
    return [get_ep_name()]
