"""One generation as a single HTML file, which opens offline and loads nothing."""

import base64
import json
import re
from pathlib import Path

from npast.pipeline.redact import outgoing
from npast.record import Generation, to_json
from npast.web.viewer.presenting import presented

STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^(import .* from ")\./([\w/]+\.js)";$', re.MULTILINE)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'; script-src 'unsafe-inline' data:">
<title>npast</title>
<!-- Includes uPlot. {licence} -->
<style>{styles}</style>
<script type="application/json" id="generation">{generation}</script>
<script type="importmap">{modules}</script>
<script type="module">import "npast/shared.js";</script>
<body><noscript>This file needs JavaScript.</noscript></body>
</html>
"""


def shared_page(generation: Generation) -> str:
    sheets = re.findall(r'href="/npast/static/(\S+\.css)"', _read("index.html"))
    return _PAGE.format(
        licence=_read("vendor/uplot.LICENSE"),
        styles="\n".join(map(_read, sheets)),
        # Without a "<", no text can close the element that holds it.
        generation=to_json(presented(outgoing(generation))).decode().replace("<", "\\u003c"),
        modules=json.dumps({"imports": _modules("shared.js", {})}),
    )


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """This module and all that it imports, as data URLs, in which relative paths mean nothing."""
    if f"npast/{name}" not in found:
        source = _read(name)
        data = base64.b64encode(_IMPORT.sub(r'\1npast/\2";', source).encode()).decode()
        found[f"npast/{name}"] = f"data:text/javascript;base64,{data}"
        for _, imported in _IMPORT.findall(source):
            _modules(imported, found)
    return found
