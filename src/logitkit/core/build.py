"""Compile the core. ``python -m logitkit.core.build`` does so in place, and needs `ziglang`.

`make core` does the same, and so does any `make` target that runs the code.

The build hook runs this file by its path, so it imports only the standard library.
"""

import platform
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# The folder of the C++ files.
SOURCES = Path(__file__).parent
# The folder of the compiled libraries.
LIBRARIES = SOURCES / "lib"

# The name and target processor of each x86 variant, from the least demanding to the most.
X86 = {"baseline": "x86_64", "avx2": "x86_64_v3", "avx512": "x86_64_v4-prefer_256_bit"}
# Every 64-bit ARM processor has NEON, so one variant is enough.
ARM = {"neon": "baseline"}

# The core is freestanding C++, so it depends on no system library.
FLAGS = """
    -x c++ -std=c++20 -O2 -s -shared -fPIC -fvisibility=hidden -ffp-contract=fast -fno-math-errno
    -nostdlib -ffreestanding -fno-exceptions -fno-rtti -fno-stack-protector -fno-sanitize=undefined
    -Wall -Wextra -Wno-psabi
"""


class Target(NamedTuple):
    triple: str
    wheel_tag: str
    suffix: str
    variants: dict[str, str]
    flags: tuple[str, ...] = ()

    def file_name(self, variant: str) -> str:
        return f"logitkit-{variant}{self.suffix}"


def _linux(machine: str, variants: dict[str, str]) -> Target:
    """The core links to no C library, so one wheel serves glibc and musl."""
    tags = f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    return Target(f"{machine}-linux-gnu.2.17", tags, ".so", variants)


# On Windows, a function with a stack frame of 4 KB or more must call a stack probe, so the
# compiler's runtime library, which has one, is linked in.
STACK_PROBE = ("-rtlib=compiler-rt",)

# The platforms for which wheels are built.
TARGETS = {
    "linux-x86_64": _linux("x86_64", X86),
    "linux-arm64": _linux("aarch64", ARM),
    "macos-x86_64": Target("x86_64-macos.11.0", "macosx_11_0_x86_64", ".dylib", X86),
    "macos-arm64": Target("aarch64-macos.11.0", "macosx_11_0_arm64", ".dylib", ARM),
    "windows-x86_64": Target("x86_64-windows-gnu", "win_amd64", ".dll", X86, STACK_PROBE),
}


def host() -> Target:
    """The target that this Python runs on. If no wheel is made for it, `wheel_tag` is empty."""
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    # On Windows, `platform.machine` names the processor even when Python is emulated.
    machine = "x86_64" if "AMD64" in sys.version else platform.machine().lower()
    name = f"{system}-{machine.replace('aarch64', 'arm64')}"
    return TARGETS.get(name, Target("native", "", ".so", {"baseline": "baseline"}))


def checksum() -> int:
    files = sorted(path for path in SOURCES.iterdir() if path.suffix in (".cpp", ".h"))
    return zlib.crc32(b"".join(path.read_bytes() for path in files))


def build(target: Target, folder: Path, flags: Sequence[str] = ()) -> list[Path]:
    """Compile every variant at once, with any further compiler `flags`, and list the libraries."""
    import subprocess
    import tempfile
    from concurrent.futures import ThreadPoolExecutor

    def compile_variant(variant: str) -> Path:
        # The library is moved into place whole, since a running process may have the old one open.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = Path(scratch, target.file_name(variant))
            command = [sys.executable, "-m", "ziglang", "cc", *FLAGS.split(), *target.flags, *flags]
            command += ["-target", target.triple, f"-mcpu={target.variants[variant]}"]
            command += [f"-DCHECKSUM={checksum()}", str(SOURCES / "core.cpp"), "-o", str(made)]
            subprocess.run(command, check=True)
            return made.replace(folder / made.name)

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_variant, target.variants))


if __name__ == "__main__":
    build(host(), LIBRARIES, sys.argv[1:])
