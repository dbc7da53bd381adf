"""The docs: their snippets run, their links resolve, and the API page matches the code."""

import importlib
import inspect
import re

import pytest
from helpers import ROOT, run_python

import flappy_agents

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def read_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_public_names():
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    return [(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)]


@pytest.mark.parametrize("page", [page for page in PAGES if read_snippets(page)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    assert "Traceback" not in run_python("-c", "\n".join(read_snippets(page)), cwd=tmp_path).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in read_anchors(target)


def test_public_names_exist_and_document_their_parameters():
    undocumented = []
    for module, name in read_public_names():
        value = getattr(importlib.import_module(module), name)
        if callable(value):
            function = getattr(value, "py_func", value)
            text = " ".join(base.__doc__ or "" for base in getattr(value, "__mro__", [function]))
            parameters = inspect.signature(function).parameters if inspect.isfunction(function) else []
            undocumented += [f"{name}({each})" for each in parameters if each not in text]
            assert function.__doc__, name
    assert not undocumented
    assert {name for module, name in read_public_names() if module == "flappy_agents"} == set(flappy_agents.__all__)
