"""Open a report in a browser: `read_report.py CHROMIUM REPORT FOLDER`, which gets screenshots."""

import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

chromium, report, folder = sys.argv[1], Path(sys.argv[2]).resolve().as_uri(), Path(sys.argv[3])
WIDTH = "document.documentElement.scrollWidth"

with sync_playwright() as playwright:
    browser, requests = playwright.chromium.launch(executable_path=chromium), set()
    for width, height in ((1280, 720), (390, 664)):  # Less what a browser's own bars take.
        page = browser.new_page(viewport={"width": width, "height": height})
        page.on("request", lambda request: requests.add(request.url))
        page.goto(report)
        page.screenshot(path=folder / f"report-{width}.png")
        summary = page.locator("#summary")
        expect(summary).to_be_in_viewport(ratio=1)
        for words in ("The evidence is intact", "synthetic data", "ProbLoss (mm)", "inconclusive"):
            assert words in summary.inner_text()
        assert page.evaluate(WIDTH) <= width
        assert page.evaluate("document.documentElement.scrollHeight") < 6 * height

        summary.locator(".marks a").last.click()
        expect(page.locator(":target svg").first).to_be_in_viewport()
        page.locator("nav").get_by_text("hand").click()
        expect(page.locator(":target").get_by_text("Hand pose").first).to_be_visible()
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate(WIDTH) <= width
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert len(drawn) > 5
        assert all(drawn)
    assert {url.partition("#")[0] for url in requests if not url.startswith("data:")} == {report}
