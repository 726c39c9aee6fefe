"""Run `make ui`, compare the selected runs in a browser, and print their `test/prob_loss`."""

import os
import subprocess
import sys
from urllib.parse import quote

from playwright.sync_api import sync_playwright

chromium, screenshot = sys.argv[1:]
server = subprocess.Popen(
    ["make", "ui"], env=os.environ | {"BROWSER": "true"}, stdout=subprocess.PIPE, text=True
)
address = next(line for line in server.stdout if "hand-smoke: " in line).split()[1]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium)
    page = browser.new_page(viewport={"width": 3600, "height": 1200})
    page.set_default_timeout(60_000)
    page.goto(f"{address}&searchFilter=" + quote("tags.selected = 'true'"))
    try:
        page.locator(".ag-row button:visible").first.click()  # Unfolds the sweep's children.
        page.get_by_role("link", name=" seed=").first.wait_for()
        page.locator(".ag-header-select-all input:visible").first.click()
        page.get_by_role("button", name="Compare").click()

        # The metrics are two grids, of names and of values, which draw only what is in sight.
        values = page.locator(".ReactVirtualized__Grid").nth(1)
        values.scroll_into_view_if_needed()
        name = page.get_by_role("link", name="test/prob_loss").filter(has_not_text="_sem")
        for _ in range(40):
            if name.count():
                break
            values.evaluate("grid => grid.scrollBy(0, 100)")
            page.wait_for_timeout(200)
        top = name.first.evaluate("link => link.parentElement.style.top")
        values.evaluate(f"grid => grid.scrollTo(0, parseInt('{top}'))")
        page.wait_for_timeout(500)
        print(*values.locator(f"[style*='top: {top}']").all_inner_texts())
    finally:
        page.screenshot(path=screenshot)
