"""hipRTC as a command: `hiprtc_command.py LIBRARY (--version | FLAGS... SOURCE -o OUTPUT)`.

It runs in a process of its own because hipRTC kills its process on an architecture or a builtin
that it does not know. To start quickly, it imports nothing but the standard library.
"""

import ctypes
import os
import sys
from pathlib import Path


def _fetch(library: ctypes.CDLL, what: str, program: ctypes.c_void_p) -> bytes:
    size = ctypes.c_size_t()
    getattr(library, f"hiprtcGet{what}Size")(program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value + 1)
    if size.value:
        getattr(library, f"hiprtcGet{what}")(program, content)
    return content.raw[: size.value]


def main(name: str, *arguments: str) -> int:
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        print(error)
        return 1
    if arguments == ("--version",):
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.hiprtcVersion(ctypes.byref(major), ctypes.byref(minor))
        # That number stays the same across ROCm's releases, but the file's name does not.
        print(f"hipRTC {major.value}.{minor.value} ({os.path.realpath(name)})")
        return 0
    *flags, source, _, output = arguments
    program, text = ctypes.c_void_p(), Path(source).read_bytes()
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    status = library.hiprtcCreateProgram(ctypes.byref(program), text, b"kernel.hip", 0, None, None)
    status = status or library.hiprtcCompileProgram(program, len(flags), options)
    print(_fetch(library, "ProgramLog", program).rstrip(b"\0").decode(errors="replace"))
    if not status:
        Path(output).write_bytes(_fetch(library, "Code", program))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
