"""Open the first address that `disco ui` prints, and print what a browser shows there as JSON.

`read_mlflow.py CHROMIUM FOLDER`, which gets screenshots.
"""

import json
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

chromium, folder = sys.argv[1], Path(sys.argv[2])
server = subprocess.Popen(["disco", "ui", "--no-browser"], stdout=subprocess.PIPE, text=True)
address = next(line for line in server.stdout if "/#/experiments/" in line).split()[-1]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium)
    page, seen = browser.new_page(viewport={"width": 1600, "height": 900}), {}
    page.set_default_timeout(120_000)
    try:
        page.goto(address)
        page.locator(".ag-row [col-id*='test/prob_loss_sem']").first.wait_for()
        page.wait_for_timeout(2000)
        page.screenshot(path=folder / "mlflow-rows.png")
        first = page.locator(".ag-row[row-index='0'] [col-id]").all()
        seen["first"] = {cell.get_attribute("col-id"): cell.inner_text() for cell in first}
        for name in ("test/prob_loss", "test/prob_loss_sem", "gamma", "beta", "C"):
            expect(page.locator(f".ag-header-cell[col-id$='`{name}`']")).to_be_in_viewport()

        page.locator("[data-component-id$='metadata_editor.expand_button']").click()
        table = page.locator("table", has_text="ProbLoss").first
        expect(table).to_be_in_viewport()
        seen["table"] = " ".join(table.inner_text().split())
        figures = "[...document.querySelectorAll('img[src^=get-artifact]')]"
        page.wait_for_function(f"() => {figures}.every(image => image.complete)")
        seen["figures"] = page.evaluate(f"{figures}.filter(image => image.naturalWidth).length")
    finally:
        page.screenshot(path=folder / "mlflow-table.png")
        server.terminate()
print(json.dumps(seen))
