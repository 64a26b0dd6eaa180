"""The text of one kernel as a list of instructions."""

import re
from typing import NamedTuple

import numpy as np

_VARIABLE = re.compile(
    r"\.(?P<space>shared|const|global) \.align \d+ \.[a-z](?P<bits>\d+) (?P<name>[\w$]+)"
    r"(?:\[(?P<count>\d+)\])?(?: = \{?(?P<values>[^};]*)\}?)?;"
)
_LINE = re.compile(r"([\w$]+):\s|(?:@(!?%?\w+)\s+)?([\w.:]+)\s*([^;]*);")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")
_TYPE = re.compile(r"[usbf]\d+|pred")


class Instruction(NamedTuple):
    """`@guard name.modifiers operands`, where an operand in braces is a tuple."""

    guard: str | None
    name: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]  # those of the modifiers that are types
    operands: tuple


class Program(NamedTuple):
    parameters: list[str]
    shared: dict[str, int]  # each variable's size
    constants: dict[str, np.ndarray]
    instructions: list[Instruction]
    labels: dict[str, int]


def _operand(text):
    return tuple(re.findall(r"[^{},\s]+", text)) if text[0] == "{" else text


def _contents(variable):
    values = np.zeros(int(variable["count"] or 1), f"u{int(variable['bits']) // 8}")
    given = [int(each, 0) for each in re.findall(r"\w+", variable["values"] or "")]
    values[: len(given)] = given
    return values


def parse(text):
    text = re.sub(r"//.*", "", text)
    heading, body = re.search(r"\.entry[^(]*\((.*?)\)[^{]*\{(.*)\}", text, re.S).groups()
    program = Program(re.findall(r"([\w$]+)\s*(?:,|$)", heading), {}, {}, [], {})
    for variable in _VARIABLE.finditer(text):
        if variable["space"] == "shared":
            program.shared[variable["name"]] = _contents(variable).nbytes
        else:
            program.constants[variable["name"]] = _contents(variable)
    for label, guard, opcode, operands in _LINE.findall(body):
        if label:
            program.labels[label] = len(program.instructions)
        elif not opcode.startswith("."):
            name, *modifiers = opcode.split(".")
            types = tuple(filter(_TYPE.fullmatch, modifiers))
            operands = tuple(map(_operand, _OPERAND.findall(operands)))
            program.instructions.append(
                Instruction(guard or None, name, tuple(modifiers), types, operands)
            )
    return program
