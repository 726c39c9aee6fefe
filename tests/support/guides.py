"""The examples in the docs."""

import re

from support.project import REPOSITORY


def blocks(page, language):
    text = (REPOSITORY / f"docs/{page}.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
