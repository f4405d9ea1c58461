"""Write docs/commands.md and docs/reference.md from the commands, signatures and docstrings.

Run `make docs` after changing any of those. With `--check` it only says whether they are current.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pointel
from pointel.cli import app
from pointel.config import keywords

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Written by scripts/write_reference.py. Edit the docstrings, and run `make docs`. -->"
COMMANDS_HEAD = """# Command reference

This page lists each command's arguments and settings, as `pointel COMMAND --help` does. Each
command is also [a Python function](reference.md). A switch is turned off by `no-` before its name,
as in `--no-report`. The settings of `train` and `pretrain` can also be kept in a
[recipe](recipes.md), and a model or a task may have defaults of its own."""
PYTHON_HEAD = """# Python reference

This page lists the public functions and classes. [Using pointel from Python](python.md) explains
them with examples. A keyword in `**settings` means the same as [its flag](commands.md):
`--learning-rate 0.01` is `learning_rate=0.01`, and `--no-report` is `report=False`."""
# An option that so many commands share is described once, at the top.
SHARED_BY = 5
# Past this many, a function's settings are a link to its command's.
MOST_KEYWORDS = 30
# For pointel's own use.
OWN_MEMBERS = {
    "Model": {"decoder", "decoded"},
    "Index": {"stored_model", "files", "source"},
    "Encoder": {"feature_groups", "forward", "votes", "autocast", "precision_on"},
}
OPERATORS = "farthest_points", "nearest", "patches"
WITH_MEMBERS = "Model", "Index", "Embedder", "Encoder"


class Option(NamedTuple):
    name: str
    default: str
    help: str


def prose(text):
    """One line of Markdown. A flag or an array's shape is code, and a bar does not end a cell."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = (re.sub(r"(--[a-z][\w-]*|\[[^\]]*\])", r"`\1`", each) for each in pieces[::2])
    return "`".join(pieces).replace("|", r"\|")


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def code_list(names):
    return ", ".join(f"`{name}`" for name in names)


def sections(docstring):
    """A Google-style docstring's paragraphs, and the text under each heading such as "Args"."""
    text, *rest = re.split(r"(?m)^([A-Z][\w ]+):\n", inspect.cleandoc(docstring or ""))
    paragraphs = [prose(each) for each in text.split("\n\n") if each.strip()]
    return paragraphs, dict(zip(rest[::2], map(textwrap.dedent, rest[1::2])))


def entries(text):
    """The names and descriptions under such a heading."""
    found = re.findall(r"(?m)^(\S[^:]*): (.*(?:\n .*)*)", text)
    return [(code_list(names.split(", ")), prose(meaning)) for names, meaning in found]


def options_of(command):
    """Each option of a command with the title of its group, and the command's usage line."""
    options, usage = {}, [f"pointel {command}"]
    for argument in app[command].assemble_argument_collection(parse_docstring=True):
        if not argument.show:
            continue
        name, default, text = argument.name, argument.field_info.default, argument.parameter.help
        if not text:
            sys.exit(f"`pointel {command}` has no help for {name}; add it to the docstring")
        if argument.is_positional_only():
            usage.append(name + "..." * (getattr(argument.hint, "__origin__", None) is list))
        elif argument.required:
            usage.append(f"{name} {name[2:].upper()}")
        if argument.required or default is None or default == ():
            default = ""
        else:
            default = ("off", "on")[default] if isinstance(default, bool) else f"`{default}`"
        choices = (
            f" Choices: {code_list(argument.get_choices())}." if argument.get_choices() else ""
        )
        options[Option(name, default, prose(text) + choices)] = argument.parameter.group[0].name
    return options, " ".join(usage)


def option_table(options):
    rows = [(f"`{option.name}`", option.default, option.help) for option in options]
    return table(("argument", "default", "meaning"), rows)


def commands_page():
    names = sorted((n for n in app if not n.startswith("-")), key=lambda name: app[name].sort_key)
    found = {name: options_of(name) for name in names}
    summaries = {name: sections(app[name].default_command.__doc__)[0] for name in names}
    uses = Counter(option for options, _ in found.values() for option in options)
    shared = [o for o, count in uses.items() if count >= SHARED_BY and o.name.startswith("--")]
    described = dict.fromkeys(shared, "[shared options](#shared-options)")
    overview = [(f"[`{name}`](#{name})", summaries[name][0]) for name in names]
    blocks = [COMMANDS_HEAD, table(("command", "what it does"), overview)]
    blocks += ["## Shared options", option_table(shared)]
    for name, (options, usage) in found.items():
        blocks += [f"## {name}", f"`{usage}`", *summaries[name]]
        has_groups = name in ("train", "pretrain", "import-p2p")
        known, groups = defaultdict(list), defaultdict(list)
        for option, group in options.items():
            if option in shared or (has_groups and option in described and option.name[0] == "-"):
                known[described[option]].append(option.name)
            else:
                is_titled = name == "train" and group not in ("Arguments", "Common")
                groups[group * is_titled].append(option)
        for title, own in groups.items():
            blocks += [*[f"### {title}"] * bool(title), option_table(own)]
        blocks += [f"From the {where}, it takes {code_list(own)}." for where, own in known.items()]
        if name == "train":
            settings = (option for option in options if option.name != "--out")
            described = dict.fromkeys(settings, "[settings of `train`](#train)") | described
    return blocks


def definition(function):
    """Its syntax tree, which has the annotations as they were written."""
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def signature(name, function):
    node = definition(function)
    arguments = node.args
    arguments.args = [each for each in arguments.args if each.arg != "self"]
    if arguments.kwarg:
        arguments.kwarg.annotation = None
    returns = f" -> {ast.unparse(node.returns)}" * (function.__name__ != "__init__")
    listed = re.sub(r"(: [^=]+)=", r"\1 = ", ast.unparse(arguments)).replace("'", '"')
    if len(line := f"{name}({listed}){returns}") > 100:
        one_a_line = re.sub(r", (?=\*|\w+: )", ",\n    ", listed)
        line = f"{name}(\n    {one_a_line},\n){returns}"
    return f"```text\n{line}\n```"


def settings_of(function):
    """A sentence that names what `**settings` takes."""
    rest = definition(function).args.kwarg
    names = getattr(keywords, ast.unparse(rest.annotation.slice)).__annotations__
    command = function.__name__.replace("_", "-")
    if len(names) > MOST_KEYWORDS and command in app:
        return f"`**settings` are those of [`pointel {command}`](commands.md#{command})."
    return f"`**settings` are {code_list(names)}."


def documented(title, docstring, function=None, level=3):
    paragraphs, headed = sections(docstring)
    blocks = [f"{'#' * level} {title}"]
    blocks += [signature(title, function)] if function else []
    blocks += paragraphs
    for heading, column in ("Args", "argument"), ("Attributes", "attribute"):
        if heading in headed:
            blocks.append(table((column, "meaning"), entries(headed[heading])))
    if function and definition(function).args.kwarg and "**settings" not in headed.get("Args", ""):
        blocks.append(settings_of(function))
    ends = (heading for heading in ("Returns", "Raises") if heading in headed)
    return [*blocks, *(f"**{heading}:** {prose(headed[heading])}" for heading in ends)]


def typed_keys(kind):
    """A `TypedDict`'s keys and types, with the string that stands under each."""
    rows = []
    for node in definition(kind).body[1:]:
        if isinstance(node, ast.AnnAssign):
            annotation = ast.unparse(node.annotation).replace("'", '"')
            rows.append([f"`{node.target.id}`", prose(f"`{annotation}`"), ""])
        else:
            rows[-1][2] = prose(node.value.value)
    return table(("key", "type", "note"), rows)


def class_blocks(name, kind):
    is_built = name in ("Index", "Embedder")  # users get the others from functions
    blocks = documented(name, kind.__doc__, kind.__init__ if is_built else None)
    if issubclass(kind, dict):
        blocks.append(typed_keys(kind))
    if name not in WITH_MEMBERS:
        return blocks
    hidden = OWN_MEMBERS.get(name, ())
    members = {n: m for n, m in vars(kind).items() if n[0] != "_" and n not in hidden}
    properties = [
        (f"`{member}`", prose(value.__doc__))
        for member, value in members.items()
        if isinstance(value, property | cached_property)
    ]
    blocks += [table(("property", "meaning"), properties)] * bool(properties)
    for member, value in members.items():
        if inspect.isfunction(method := inspect.unwrap(value)):
            blocks += documented(f"{name}.{member}", method.__doc__, method, level=4)
    return blocks


def python_page():
    from pointel.searching.index import Match, Matches

    public = {name: getattr(pointel, name) for name in pointel.__all__}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    operators = {f"ops.{name}": getattr(pointel.ops, name) for name in OPERATORS}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    classes = {"Model": pointel.Model} | classes | {"Matches": Matches, "Match": Match}
    blocks, contents = [], []
    for title, members in ("Functions", functions), ("Classes", classes), ("Operators", operators):
        anchors = Counter(re.findall(r"(?m)^### (.*)", "\n".join(blocks).lower()))
        links = (
            f"[`{name}`](#{name.lower().replace('.', '')}{'-1' * anchors[name.lower()]})"
            for name in members
        )
        contents.append(f"- {title}: {', '.join(links)}")
        blocks.append(f"## {title}")
        for name, value in members.items():
            if inspect.isclass(value):
                blocks += class_blocks(name, value)
            else:
                blocks += documented(name, value.__doc__, inspect.unwrap(value))
    return [PYTHON_HEAD, "\n".join(contents), *blocks]


if __name__ == "__main__":
    for name, blocks in ("commands.md", commands_page()), ("reference.md", python_page()):
        page, text = DOCS / name, "\n\n".join([NOTE, *blocks]) + "\n"
        if "--check" not in sys.argv:
            page.write_text(text, "utf-8")
        elif page.read_text("utf-8") != text:
            sys.exit(f"docs/{name} is out of date; run `make docs`")
