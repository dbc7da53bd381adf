"""Regenerates api.md from the docstrings: `python docs/build.py`. With `--images` it also draws the pictures."""

import importlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import griffe
import griffe2md
import mdformat

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
MARKER = "<!-- docs/build.py generates the rest of this page from the docstrings. -->\n"
RENDER_OPTIONS = {
    "heading_level": 3,
    "line_length": 10_000,  # Black, if it is installed, would otherwise wrap the signatures
    "summary": False,
    "inherited_members": False,
    "members_order": "source",
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
}
# The public interface of these classes is their constructor and SB3's methods.
SB3_CLASSES = {"PPO", "TunedDQN", "REINFORCE", "ShallowPolicy", "FlappyVecEnv", "PrioritizedReplayBuffer"}
ANIMATIONS = {
    "flappybird.gif": ["flappy-ppo"],
    "pixelcopter.gif": ["pixelcopter-ppo", "--scale", "5"],
    "pong.gif": ["steer", "--game", "Pong", "--scale", "5", "--plugin", str(ROOT / "examples/pong.py")],
}


def read_snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8").partition(MARKER)[0], re.DOTALL)


def read_public_names():
    """Return the names in each module, from the tables at the top of api.md."""
    index, names = (DOCS / "api.md").read_text(encoding="utf-8").partition(MARKER)[0], {}
    for module, cell in re.findall(r"(?m)^\| `([\w.]+)` \| (.*?) \|", index):
        names.setdefault(module, []).extend(re.findall(r"`(\w+)`", cell))
    return names


def render_api_page():
    options = {"returns_multiple_items": False, "warnings": False}
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "agents"], docstring_parser="google", docstring_options=options
    )
    for package in ("flappy_gym", "flappy_agents"):
        loader.load(package)
    environment, sections = griffe2md.prepare_env(), []
    for module, names in read_public_names().items():
        sections.append(f"## `{module}`")
        for name in names:
            if callable(getattr(importlib.import_module(module), name)):
                member = loader.modules_collection[f"{module}.{name}"]
                member = member.final_target if member.is_alias else member
                template = environment.get_template(f"{member.kind.value}.md.jinja")
                options = RENDER_OPTIONS | ({"members": False} if name in SB3_CLASSES else {})
                sections.append(template.render(griffe2md.prepare_context(member, options)))
    text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", "\n\n".join(sections))
    text = re.sub(r"\[([^][]*)\]\(#[^)]*\)", r"\1", text)  # links to anchors that only a docs site would have
    text = re.sub(r"\[\w+\[(\w+)\]\]\(#[^)]*\)", r"\1", text)  # the same, for type parameters
    text = re.sub(r"<code>(.*?)</code>", r"`\1`", text)
    index = (DOCS / "api.md").read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{index}{MARKER}\n{mdformat.text(text)}"


def draw_images():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            [sys.executable, "-c", "\n".join(read_snippets(DOCS / "tutorial.md"))], cwd=directory, check=True
        )
        for name, arguments in ANIMATIONS.items():
            command = [sys.executable, "-m", "flappy_agents", "watch", *arguments, "--seconds", "8", "--save", name]
            subprocess.run(command, cwd=directory, check=True)
        for path in Path(directory).glob("*.*"):
            shutil.copy(path, DOCS / "images")


if __name__ == "__main__":
    (DOCS / "api.md").write_text(render_api_page(), encoding="utf-8", newline="\n")
    if "--images" in sys.argv:
        draw_images()
