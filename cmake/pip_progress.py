"""Run `pip install ARGUMENTS...`, with a line for each large download and each tenth of a build.

pip's quiet mode says nothing for minutes, and its verbose one prints hundreds of lines.
"""

import re
import subprocess
import sys

LARGE_DOWNLOAD = re.compile(
    r"(?:Downloading|Using cached) (?:\S*/)?(\w+)-.*\((\d\d+\.\d MB|.* GB)\)"
)
BUILD_STEP = re.compile(r"\[(\d+)/(\d\d+)\]")

command = [sys.executable, "-m", "pip", "install", "--verbose", "--progress-bar=off", *sys.argv[1:]]
log = []
tenths_shown = 0
with subprocess.Popen(
    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
) as pip:
    for line in pip.stdout or []:
        if step := BUILD_STEP.match(line.lstrip()):
            tenths = 10 * int(step[1]) // int(step[2])
            if tenths > tenths_shown:
                print(f"    {step[1]} of {step[2]} files", flush=True)
                tenths_shown = tenths
            continue
        log.append(line)
        if download := LARGE_DOWNLOAD.search(line):
            print(f"    {download[1]}, {download[2]}", flush=True)
        elif line.startswith("Installing collected packages"):
            print("    unpacking", flush=True)
if pip.returncode != 0:
    print(*log, sep="", end="", file=sys.stderr)
sys.exit(pip.returncode)
