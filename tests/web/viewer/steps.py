"""What the viewer's tests do again and again."""

import json

import pytest

FRANCE = {"prompt": "The capital of France is", "temperature": 0, "n_predict": 6}

in_firefox_too = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])


def generate(server, **body):
    return server.record(server.call("/completion", FRANCE | body))


def say(server, text, **body):
    grammar = f"root ::= {json.dumps(text, ensure_ascii=False)}"
    return generate(server, grammar=grammar, n_predict=200, **body)


def visit(page, server, path=""):
    page.goto(f"{server.url}/npast/{path}")
    return page.locator(".answer .token")
