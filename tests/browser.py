"""The lab's command in a process of its own, and headless Chromium. The lab's benchmark uses these too."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

COMMAND = [sys.executable, "-m", "gumbelmax", "lab"]
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP, PHONE = {"width": 1400, "height": 1000}, {"width": 390, "height": 844}


@contextmanager
def running_lab(**environment):
    """Yield the lab's address."""
    with subprocess.Popen(
        [*COMMAND, "--port", "0"], stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as lab:
        try:
            yield re.search(r"http://\S+", lab.stdout.readline())[0]
        finally:
            lab.send_signal(signal.SIGTERM)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def load(page, address):
    page.goto(address)
    page.wait_for_function(
        "() => [...document.querySelectorAll('.js-plotly-plot')].filter(c => c.querySelector('.trace')).length == 7"
    )
