"""Times an exported call on the host, against a bare launch of the same kernel. It needs nvcc."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOST = 1.2
KERNELS = {
    "MNN's Sm75 kernel": ("GemmTensor_F16_F16_Relu_AlignTensor_Sm75", "sm75"),
    "A tile with over 48 KiB of shared memory": ("gemm_f16_to_f16_tnt_128x256x64", "sm80"),
    "Hopper's pipeline": ("gemm_f16_to_f16_tnt_128x128x64_specialised_64x128_1x1", "sm90"),
}


def built(folder: Path, name: str, target: str) -> Path:
    export = [sys.executable, "-m", "portable_gemm", "export", name, "--target", target]
    subprocess.run([*export, "-o", folder], check=True, stdout=subprocess.DEVNULL)
    sources = Path(__file__).with_suffix(".cu"), folder / "portable_gemm_common.cpp"
    flags = "-std=c++17", "-O2", "-w", "-gencode=arch=compute_90a,code=sm_90a", f"-DNAME={name}"
    own = f"--pre-include={folder}/pg_{name}.cu"
    subprocess.run(["nvcc", *flags, "-c", own, sources[0], "-o", folder / "time.o"], check=True)
    subprocess.run(
        ["nvcc", *flags, folder / "time.o", sources[1], "-o", folder / "time"], check=True
    )
    return folder / "time"


def main() -> None:
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor() as pool:
        programs = list(pool.map(lambda x: built(Path(root, x[1]), *x), KERNELS.values()))
        for title, program in zip(KERNELS, programs, strict=True):
            own, bare = map(float, subprocess.check_output([program]).split())
            verdict = "MISSED" if own > MOST * bare else "met"
            print(
                f"{title}: {own:.2f} us, {own / bare:.2f} times a bare launch ({MOST}): {verdict}"
            )


if __name__ == "__main__":
    main()
