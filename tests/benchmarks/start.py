"""How soon the commands that only print answer, beside a Python that does nothing."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

AUTOTUNE = Path(sys.executable).with_name("autotune")
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "autotune --help": [AUTOTUNE, "--help"],
    "autotune study --help": [AUTOTUNE, "study", "--help"],
    "autotune --version": [AUTOTUNE, "--version"],
}
ROUNDS = 21
TARGET_S = 0.3


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    rounds = [[seconds(command) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    times = [median(column) for column in zip(*rounds, strict=True)]
    for name, taken in zip(COMMANDS, times, strict=True):
        print(f"{name:22} {taken:.3f} s, {taken / times[0]:4.1f} times the first")
    print(f"Target: {TARGET_S} s")


if __name__ == "__main__":
    main()
