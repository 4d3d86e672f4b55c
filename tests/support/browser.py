import os
from contextlib import contextmanager

from selenium import webdriver

from tests.support.tools import tool

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium(width=1280, height=900):
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    # Chromium will not start as root with its sandbox on.
    for flag in ["--headless", "--disable-gpu", "--no-first-run", *QUIET, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.add_argument(f"--window-size={width},{height}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as browser:
        yield browser
