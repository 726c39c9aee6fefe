"""Open a report in a browser: `read_report.py CHROMIUM REPORT`."""

import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

chromium, report = sys.argv[1], Path(sys.argv[2]).resolve().as_uri()
with sync_playwright() as playwright:
    page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), set()
    page.on("request", lambda request: requests.add(request.url))
    for width in (1440, 375):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(report)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)").count(True)
            > 5
        )
        assert "The evidence is intact" in page.inner_text("body")
    assert {url for url in requests if not url.startswith("data:")} == {report}
