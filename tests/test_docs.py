"""The docs: their snippets run, their links resolve, and the API page matches the code."""

import annotationlib
import importlib
import inspect
import re
import runpy

import docstring_parser
import pytest
from helpers import ROOT, run_python

import flappy_agents
import flappy_gym

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
BUILD = runpy.run_path(ROOT / "docs/build.py")
read_snippets, PUBLIC_NAMES = BUILD["read_snippets"], BUILD["read_public_names"]()
DESCRIBED_ELSEWHERE = {"Config", "GameVectorEnv"}  # by each field's docstring, and by GameEnv


def read_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_snippets(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path):
    assert "Traceback" not in run_python("-c", "\n".join(read_snippets(page)), cwd=tmp_path).stderr


def test_tutorial_learns_and_draws_its_pictures(tmp_path):
    output = run_python("-c", "\n".join(read_snippets(TUTORIAL)), cwd=tmp_path).stdout
    assert output.startswith("score 0, return -5.0\n")
    assert int(re.search(r"pipes per crash (\d+)", output)[1]) > 100
    heuristic_score, preset_score = map(float, re.findall(r"mean score ([\d.]+)", output))
    assert 1 < heuristic_score < 50 < preset_score
    expected_pictures = {path.name for path in ROOT.glob("docs/images/tutorial-*.png")}
    assert {path.name for path in tmp_path.glob("*.png")} == expected_pictures


def test_api_reference_is_current():
    is_current = (ROOT / "docs/api.md").read_text(encoding="utf-8") == BUILD["render_api_page"]()
    assert is_current, "run `make docs`"


def test_citation_has_the_package_version():
    assert f"\nversion: {flappy_gym.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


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
    for module, name in [(module, name) for module, names in PUBLIC_NAMES.items() for name in names]:
        value = getattr(importlib.import_module(module), name)
        if callable(value):
            value = getattr(value, "py_func", value)
            assert value.__doc__, name
            if name not in DESCRIBED_ELSEWHERE:
                undocumented += [f"{name}({parameter})" for parameter in find_undocumented_parameters(value)]
    assert not undocumented
    assert set(PUBLIC_NAMES["flappy_agents"]) == set(flappy_agents.__all__)
