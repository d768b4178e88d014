"""Times the viewer in headless Chromium, on a trace of 5 million ops: viewer.py [TRACE]."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from selenium import webdriver

# From the change of address to the frame after the view is drawn, in milliseconds.
VISIT = """
    const [address, done] = arguments, main = document.querySelector("main");
    const start = performance.now();
    new MutationObserver((_, observer) => {
        if (main.ariaBusy !== "false") return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    }).observe(main, {attributes: true});
    location.hash = address;
"""
CLICKS = [
    "map",
    "map?kind=backward",
    "curves",
    "curves?name=5:tanh&stat=std",
    "flow",
    "tensors",
    "tensors?offset=4000000",
    "tensors?search=tanh&bad=1",
    "tensors?sort=abs_max",
    "tensors?rule=abs_max > 9",
    "tensor?index=1000",
    "tensor?index=5000000",
    "verdict",
]


def text_of(driver: webdriver.Chrome, selector: str) -> str:
    return str(
        driver.execute_script(f"return document.querySelector('{selector}')?.textContent ?? ''")
    )


def measure(trace: Path) -> None:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    for flag in ("--headless", "--no-sandbox", "--window-size=1280,900"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        start = time.perf_counter()
        with subprocess.Popen(
            ["tensorblame", "view", trace], stdout=subprocess.PIPE, text=True
        ) as server:
            assert server.stdout is not None
            driver.get(server.stdout.readline())
            while "born in" not in text_of(driver, "h1"):
                time.sleep(0.005)
            print(f"the verdict, from the command's start: {time.perf_counter() - start:.2f} s")
            early = driver.execute_async_script(VISIT, "/map?to=9999")
            print(f"a click while it reads: {early:.0f} ms")
            while "reading" in text_of(driver, ".status"):
                time.sleep(0.1)
            print(f"all of it read: {time.perf_counter() - start:.1f} s")
            for click in CLICKS:
                print(f"{click:32} {driver.execute_async_script(VISIT, '/' + click):4.0f} ms")
            server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/trace").absolute()
        if not trace.exists():
            program = [
                sys.executable,
                str(Path(__file__).absolute().with_name("long_run.py")),
                "long",
            ]
            command = ["tensorblame", "run", "-o", str(trace), "--budget", "1GiB", "--", *program]
            subprocess.run(
                command, cwd=folder, env=os.environ | {"STEPS": "25000"}, capture_output=True
            )
        measure(trace)
