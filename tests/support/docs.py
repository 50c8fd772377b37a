"""Takes the code out of the docs, so that tests can run it."""

import re

from tests.support.processes import ROOT


def blocks(page, language):
    """The fenced blocks of one language in a page, which is named from the project's root."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.S | re.M)


def commands(page):
    """The `$ command` lines of a page's console blocks, with continued lines joined."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    return [line.removeprefix("$ ") for line in text.splitlines() if line.startswith("$ ")]
