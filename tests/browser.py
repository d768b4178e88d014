"""The viewer in real headless Chromium."""

import shutil
import subprocess
from contextlib import contextmanager

from conftest import EXECUTABLE
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


@contextmanager
def serving(*arguments, cwd):
    """Yields the address that `tensorblame view` prints."""
    command = [EXECUTABLE, "view", *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


class Browser:
    def __init__(self, width=1280, height=900):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "hide-scrollbars"):
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = webdriver.ChromeService(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(options, service)
        self.resize(width, height)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def until(self, condition):
        return WebDriverWait(self.driver, 60, 0.02).until(lambda _: condition())

    def settle(self):
        """Waits until the view of the current address is drawn, from all of the source."""
        script = """
            const done = arguments[0];
            setTimeout(() => done(document.querySelector("main").ariaBusy === "false" &&
                !document.querySelector(".status").textContent.startsWith("reading")), 10);
        """
        self.until(lambda: self.driver.execute_async_script(script))

    def open(self, address):
        self.driver.get(str(address))
        self.settle()

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)"
        return self.driver.execute_script(script, selector)

    def text(self, selector="main"):
        return self.texts(selector)[0]

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def follow(self, link_text):
        self.driver.find_element(By.LINK_TEXT, link_text).click()
        self.settle()

    def type(self, selector, *keys):
        self.find(selector).send_keys(*keys)
        self.settle()

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]
