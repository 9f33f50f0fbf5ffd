"""CMake files: commands with their conditions, and edits to options, architectures and paths."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudafit.builds.architectures import COMPUTED, TOOLKIT_TEST, Run, flag_runs, listed_codes
from cudafit.builds.document import Document, Splice
from cudafit.builds.plan import Plan
from cudafit.builds.systems.cmake_conditions import holds
from cudafit.builds.tree import Tree

_TOKEN = re.compile(
    r"""(?P<comment>\#\[(=*)\[.*?(?:\]\2\]|\Z)|\#[^\n]*)|\[(=*)\[.*?(?:\]\3\]|\Z)"""
    r"""|[()]|(?:[^\s()#"\\]|\\.|"(?:[^"\\]|\\.)*"?)+""",
    re.DOTALL | re.ASCII,
)
_ARCHITECTURES = re.compile(r"\w*CUDA_ARCHITECTURES|TORCH_CUDA_ARCH_LIST")
_STANDARD = "CMAKE_CUDA_ARCHITECTURES"
_EDITS_TEXT = (["REMOVE_ITEM"], ["REPLACE"], ["REGEX"], ["FILTER"], ["FIND"])
_TRUE = ("ON", "TRUE", "1", "YES", "Y")


class Argument(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Command:
    """`name` is in lower case."""

    name: str
    start: int
    arguments: list[Argument]
    conditions: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return [argument.text.strip('"') for argument in self.arguments]

    @property
    def guarded(self) -> bool:
        return any(map(TOOLKIT_TEST.search, self.conditions))


def documents(tree: Tree) -> list[Document]:
    """Find modules and version-keyed tables are libraries of their own, not the project's settings."""
    return tree.named(r"CMakeLists\.txt|(?!Find|select_compute_arch).*\.cmake")


def top(tree: Tree) -> Document | None:
    return tree.get("CMakeLists.txt")


def commands(document: Document) -> Iterator[Command]:
    conditions: list[str] = []
    name, arguments, depth = Argument(0, 0, ""), list[Argument](), 0
    for token in (token for token in _TOKEN.finditer(document.text) if not token["comment"]):
        if token[0] == "(":
            depth += 1
        elif token[0] != ")":
            argument = Argument(*token.span(), token[0])
            name, arguments = (name, [*arguments, argument]) if depth else (argument, [])
        elif depth and not (depth := depth - 1):
            word, test = name.text.lower(), " ".join(argument.text for argument in arguments)
            if word in ("if", "elseif", "else", "endif"):
                opened = conditions.pop() if word != "if" and conditions else ""
                conditions += [f"{opened} {word} {test}"] * (word != "endif")
            else:
                yield Command(word, name.start, arguments, tuple(conditions))


def quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$;]', r"\\\g<0>", text) + '"'


def is_on(documents: Sequence[Document], name: str) -> bool:
    return any(
        value.text.strip('"').upper() in _TRUE for each in documents for value in _defaults(each, name)
    )


def set_switch(documents: Sequence[Document], name: str, on: bool) -> None:
    for document in documents:
        wrong = [
            value for value in _defaults(document, name) if (value.text.strip('"').upper() in _TRUE) != on
        ]
        document.splice(
            Splice(value.start, value.end, "ON" if on else "OFF") for value in wrong if "$" not in value.text
        )


def set_value(documents: Sequence[Document], name: str, value: str) -> None:
    for document in documents:
        document.splice(Splice(each.start, each.end, quoted(value)) for each in _defaults(document, name))


def _defaults(document: Document, name: str) -> Iterator[Argument]:
    """The value in each option() or cached set() of a variable, and in an unconditional plain set()."""
    for command in commands(document) if name in document.text else ():
        if command.words[:1] == [name]:
            if command.name.endswith("option"):
                yield from command.arguments[2:3]
            elif command.name == "set" and ("CACHE" in command.words or not command.conditions):
                yield from command.arguments[1:2]


def insert_before_project(document: Document, line: str) -> None:
    """Compilers and architectures must be set before project() enables the languages."""
    every = list(commands(document))
    first = next((each for each in every if each.name == "project" and not each.conditions), None)
    first = first or next(
        (each for each in every if each.name != "cmake_minimum_required" and not each.conditions), None
    )
    minimum = next((each for each in every if each.name == "cmake_minimum_required"), None)
    if first and first.name != "project":
        # project() is inside a condition, so the line goes right after the version check.
        position = (
            document.text.find("\n", minimum.arguments[-1].end) + 1 if minimum and minimum.arguments else 0
        )
    else:
        position = first.start if first else len(document.text)
    document.splice([Splice(position, position, f"{line}\n")])


def fix(plan: Plan, documents: Sequence[Document], targets_set: bool = False) -> None:
    """The architectures and the toolkit's path. `targets_set` says that the project has its own variable."""
    parsed = {document: _live(list(commands(document))) for document in documents}
    runs = {
        each: [run for command in every for run in _runs(plan, each, command)]
        for each, every in parsed.items()
    }
    computed = [
        (each, command) for each, every in parsed.items() for command in every if _is_computed(command)
    ]
    uses_language = any(_enables_cuda(command) for every in parsed.values() for command in every)
    main = top(plan.tree)
    if not (targets_set or any(runs.values())):
        for document, command in computed:
            plan.manual(document, command.start, plan.wanted.spelled("cmake"))
        if main and uses_language and not computed:
            with plan.repair("arch-not-in-binary", plan.lacks_target):
                insert_before_project(main, f'set({_STANDARD} "{plan.wanted.spelled("cmake")}")')
        for document in documents if not computed else ():
            _give_find_cuda_flags(plan, document)
    for document in documents:
        plan.retarget(document, runs[document])
        fix_paths(plan, document)


def unguarded_code(document: Document) -> Iterator[tuple[int, int]]:
    """The arguments that may reach nvcc, whatever its version."""
    for command in _live(list(commands(document))):
        if not command.guarded and command.name != "message" and command.words[:1] not in _EDITS_TEXT:
            yield from ((argument.start, argument.end) for argument in command.arguments)


def _give_find_cuda_flags(plan: Plan, document: Document) -> None:
    line = f"list(APPEND CUDA_NVCC_FLAGS {plan.wanted.spelled('nvcc')})\n"
    users = [each for each in commands(document) if each.name.startswith(("cuda_add_", "cuda_compile"))]
    splices = [Splice(command.start, command.start, line) for command in users[:1]]
    plan.edit(document, splices, "arch-not-in-binary", plan.lacks_target)


def fix_paths(plan: Plan, document: Document) -> None:
    splices = []
    for argument in (
        each for command in commands(document) if command.name != "message" for each in command.arguments
    ):
        for start, end in plan.stale_toolkit_paths(document, argument.start, argument.end):
            home = quoted(str(plan.tools.home))[1:-1]
            inside_quotes = document.text.count('"', argument.start, start) % 2
            splices.append(Splice(start, end, home if inside_quotes else re.sub(r"[ ()#]", r"\\\g<0>", home)))
    plan.move_toolkit(document, splices)


def _enables_cuda(command: Command) -> bool:
    return (
        command.name in ("project", "enable_language")
        and "CUDA" in command.words[command.name == "project" :]
    )


def _live(every: list[Command]) -> list[Command]:
    """Leaves out the architectures that come too late to apply."""
    # Enabling CUDA defines them, which defeats a later default.
    enabled = next((command.start for command in every if _enables_cuda(command)), math.inf)
    default = re.compile(rf"NOT (DEFINED )?{_STANDARD}\b", re.IGNORECASE)
    # A target takes the value that the variable has when it is added.
    adding = ("add_executable", "add_library", "add_subdirectory", "include")
    last = next((each for each in reversed(every) if each.name in adding), None)
    added = last.start if last and last.name in adding[:2] else math.inf
    return [
        command
        for command in every
        if not (command.start > enabled and any(map(default.search, command.conditions)))
        and not (command.start > added and command.name == "set" and command.words[:1] == [_STANDARD])
    ]


def _architecture_values(command: Command) -> tuple[str, list[Argument]]:
    """The variable or property that a command gives a list of architectures, and that list."""
    words = command.words
    index = next((index for index, word in enumerate(words) if _ARCHITECTURES.fullmatch(word)), None)
    sets = (command.name, index) == ("set", 0) or (command.name, index, words[:1]) == ("list", 1, ["APPEND"])
    if index is None or not (sets or command.name in ("set_property", "set_target_properties")):
        return "", []
    end = next((i for i, word in enumerate(words) if word in ("CACHE", "PARENT_SCOPE")), len(words))
    values = command.arguments[index + 1 : index + 2 if command.name == "set_target_properties" else end]
    return words[index] if sets else f"@{command.start}", values


def _is_computed(command: Command) -> bool:
    values = _architecture_values(command)[1]
    dynamic = any("$" in value.text for value in values) or any(
        COMPUTED.search(word) for word in command.words
    )
    dynamic |= command.name == "cuda_select_nvcc_arch_flags"
    return dynamic and not command.guarded and command.name != "message"


def _runs(plan: Plan, document: Document, command: Command) -> Iterator[Run]:
    if not command.arguments or command.name == "message":
        return
    text, branch = document.text, command.conditions
    live = holds([each for each in branch if TOOLKIT_TEST.search(each)], plan.tools.cuda)
    variable, values = _architecture_values(command)
    written = " ".join(value.text for value in values)
    if codes := listed_codes(written):
        if not variable.startswith("TORCH"):
            codes |= {f"compute_{number}" for number in re.findall(r"(?<!\d)(\d+)(?![\d.]*-real)\b", written)}
        value = plan.wanted.spelled("torch" if variable.startswith("TORCH") else "cmake")
        value = f'"{value}"' if ";" in value or written.startswith('"') else value
        yield Run(
            values[0].start,
            values[-1].end,
            codes,
            value,
            variable,
            command.name == "list",
            branch,
            command.guarded,
            live=live,
        )
        return
    words = command.words
    variable = words[1] if command.name in ("list", "string") and len(words) > 1 else words[0]
    appends = command.name != "set" or any(f"${{{variable}}}" in word for word in words)
    for index, (start, end, codes) in enumerate(_flags_outside_comments(text, command)):
        holder = next(
            argument.text for argument in command.arguments if argument.start <= start < argument.end
        )
        # Inside one argument, flags are a list unless the argument is itself a command line.
        is_list = ";" in holder or "$<" in holder or (holder[0] == '"' and " " not in holder)
        separator = ";" if is_list and not variable.startswith("CMAKE_CUDA_FLAGS") else " "
        # CMake drops repeated options, so each -gencode must be one word with its value.
        like = text[start:end].replace("-gencode ", "-gencode=") if separator == " " else ""
        flags = separator.join(plan.wanted.flags(like))
        calls = sum(each.text == "COMMAND" for each in command.arguments if each.start < start)
        owner = f"@{command.start} {calls}" if calls else variable
        yield Run(start, end, codes, flags, owner, appends or index > 0, branch, command.guarded, live=live)


def _flags_outside_comments(text: str, command: Command) -> Iterator[tuple[int, int, set[str]]]:
    start = end = command.arguments[0].start
    for argument in command.arguments:
        if "#" in text[end : argument.start]:
            yield from flag_runs(text, start, end)
            start = argument.start
        end = argument.end
    yield from flag_runs(text, start, end)
