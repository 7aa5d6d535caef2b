"""Looks up, in whichever murphy is imported, all that a checkout's user docs show.

python surface.py CHECKOUT OUT.json
"""

import contextlib
import inspect
import io
import json
import pkgutil
import re
import sys
from pathlib import Path

from murphy.scripts import main as cli
from murphy.train import MurphyConfig
from murphy.train.config.recipes import parse_config


def manual_of(checkout):
    paths = [checkout / "README.md", *checkout.glob("docs/*.md"), *checkout.glob("examples/*.*")]
    return "\n".join(path.read_text() for path in paths)


def flags(checkout):
    """For each command, the flags in its help that the docs show."""
    manual = manual_of(checkout)
    commands = set(re.findall(r"`murphy ([a-z]+)", manual))
    commands |= set(re.findall(r"murphy ((?:tasks|env) [a-z]+)", manual))
    found = {}
    for command in commands:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            cli.main([*command.split(), "--help"])
        found[command] = sorted(flags_in(text.getvalue()) & flags_in(manual))
    return found


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*\w", text))


def options(checkout, config):
    """The value of each option that the options page lists as working."""
    page = (checkout / "docs" / "options.md").read_text().partition("These are refused")[0]
    names = re.findall(r"^\| `(\w+)`", page, re.M)
    names += re.findall(r"`(\w+)`", page.partition("These work as they do there")[2])
    values = config.to_dict()
    text = json.dumps({name: values[name] for name in names})
    return json.loads(text.replace(str(Path(cli.__file__).resolve().parents[1]), "CHECKOUT"))


def recipes(checkout):
    """The options of each recipe that ships, also where the docs show only its name's pattern."""
    configs = checkout / "configs"
    paths = [*configs.glob("*.yaml"), *configs.glob("parts/*.yaml")]
    names = (str(path.relative_to(configs).with_suffix("")) for path in paths)
    planned = ["--dry_run", "--gpus", "1x80"]
    return {name: options(checkout, parse_config(["--config", name, *planned])) for name in names}


def python_names(checkout):
    """The parameters of each name, and of each member that the API page gives of a class."""
    manual = manual_of(checkout)
    names = set(re.findall(r"(?<![\w/])murphy(?:\.\w+){2,}", manual))
    for module, imported in re.findall(r"^from (murphy\S*) import (.+)", manual, re.M):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    names.remove("murphy.train.MurphyConfig")  # its parameters are the options
    found = {name: parameters(pkgutil.resolve_name(name)) for name in names}
    for name, settings in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", manual, re.M):
        owner = pkgutil.resolve_name(name)
        for member in members_shown(owner, settings):
            found[f"{name}.{member}"] = parameters(getattr(owner, member))
    return found


def members_shown(owner, settings):
    """`settings` are the lines under its entry on the API page."""
    if listed := re.search(r" members: (.*)", settings):
        return re.findall(r"\w+", listed[1].replace("false", ""))
    if not inspect.isclass(owner):
        return []
    fields = getattr(owner, "__dataclass_fields__", {})  # the constructor has these
    names = dir(owner) if "inherited_members" in settings else vars(owner)
    return [name for name in names if not name.startswith("_") and name not in fields]


def parameters(thing):
    """Each one's name, its kind, and whether it is optional. Empty for what cannot be called."""
    try:
        listed = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[one.name, one.kind.name, one.default is not one.empty] for one in listed]


if __name__ == "__main__":
    print(cli.__file__, flush=True)
    checkout = Path(sys.argv[1])
    surface = {
        "flags": flags(checkout),
        "options": options(checkout, MurphyConfig(use_cpu=True)),
        "recipes": recipes(checkout),
        "names": python_names(checkout),
    }
    Path(sys.argv[2]).write_text(json.dumps(surface))
