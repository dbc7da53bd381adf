"""The docs: their snippets run, their links resolve, and the API page matches the code."""

import annotationlib
import importlib
import inspect
import re

import docstring_parser
import pytest
from helpers import ROOT, run_python

import flappy_agents

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
DESCRIBED_ELSEWHERE = {"Config", "GameVectorEnv"}  # by each field's docstring, and by GameEnv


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


def find_undocumented_parameters(value):
    """Return the parameters that no docstring of `value` or of its bases describes or names as code."""
    sources = value.__mro__[:-1] if inspect.isclass(value) else [value]
    described = {
        name.strip(" *")
        for source in sources
        for documented in (source, *([source.__init__] if inspect.isclass(source) else []))
        for parameter in docstring_parser.parse(documented.__doc__ or "").params
        for name in parameter.arg_name.split(",")
    }
    described |= set(re.findall(r"`(\w+)`", " ".join(source.__doc__ or "" for source in sources)))
    try:
        parameters = inspect.signature(value, annotation_format=annotationlib.Format.STRING).parameters
    except ValueError:  # an exception with the built-in constructor
        return []
    return [name for name in parameters if name not in described and not name.startswith("_")]


def test_parameter_check_is_not_satisfied_by_a_substring():
    class Mixer:
        """Mixes probabilities."""

        def __init__(self, p):
            pass

    assert find_undocumented_parameters(Mixer) == ["p"]


def test_public_names_exist_and_document_their_parameters():
    undocumented = []
    for module, name in read_public_names():
        value = getattr(importlib.import_module(module), name)
        if callable(value):
            value = getattr(value, "py_func", value)
            assert value.__doc__, name
            if name not in DESCRIBED_ELSEWHERE:
                undocumented += [f"{name}({parameter})" for parameter in find_undocumented_parameters(value)]
    assert not undocumented
    assert {name for module, name in read_public_names() if module == "flappy_agents"} == set(flappy_agents.__all__)
