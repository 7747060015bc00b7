"""Take the picture of the lab for the manual. It needs Chromium and the extra 'dev'."""

import io
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
import browser  # noqa: E402

with browser.running_lab() as address, browser.chromium() as chromium:
    page = chromium.new_page(viewport=browser.DESKTOP, device_scale_factor=1.5)
    browser.load(page, address)
    last = page.locator("#race").bounding_box()
    shot = page.screenshot(clip={"x": 0, "y": 0, **browser.DESKTOP, "height": last["y"] + last["height"] + 19})

picture = Image.open(io.BytesIO(shot)).convert("RGB")
picture.save(ROOT / "docs/images/lab.webp", quality=88, method=6)
