"""Writes api.md from the docstrings. A test checks that it is current."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import fastnorm as fn
import fastnorm.sklearn
from fastnorm.scaling import Scaling
from fastnorm.sklearn.base import Scaler
from fastnorm.whitening import Whitening

PAGE = Path(__file__).with_name("api.md")


def _as_written(parameter):
    return parameter.replace(annotation=parameter.empty)


def _signature(thing):
    """As it is written, less its annotations."""
    if inspect.isclass(thing):
        shown = map(_as_written, inspect.signature(thing).parameters.values())
        return str(inspect.Signature(list(shown))).replace("<class 'numpy.float32'>", "np.float32")
    source = inspect.getsource(inspect.unwrap(getattr(thing, "py_func", thing)))
    arguments = ast.parse(textwrap.dedent(source)).body[0].args
    arguments.args = [each for each in arguments.args if each.arg != "self"]
    for each in arguments.args + arguments.kwonlyargs:
        each.annotation = None
    return f"({ast.unparse(arguments)})"


def _text(thing):
    return re.sub(r"(?s)(>>> .*)", r"```pycon\n\1\n```", inspect.cleandoc(thing.__doc__ or ""))


def _members(kind):
    inherited = vars(Scaler) if issubclass(kind, Scaler) else {}
    for name, member in ({"to_transform": inherited.get("to_transform")} | vars(kind)).items():
        function = member.fget if isinstance(member, property) else member
        if (
            (name == "__call__" or name[0] != "_")
            and inspect.isfunction(function)
            and function.__doc__
        ):
            call = _signature(member) if function is member else ""
            yield f"#### `{kind.__name__}.{name}{call}`\n\n{_text(function)}"


def _entry(name, thing, made_by_users=True):
    assert thing.__doc__, f"{name} has no docstring"
    yield f"### `{name}{_signature(thing) if made_by_users else ''}`\n\n{_text(thing)}"
    if inspect.isclass(thing):
        yield from _members(thing)


def page():
    parts = ["# API reference", "Drawn from the docstrings by `python docs/make_api.py`."]
    for module in fn, fn.fit, fn.image, fastnorm.sklearn, fn.jit:
        parts.append(f"## `{module.__name__}`\n\n{_text(module)}")
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                parts += _entry(name, thing, thing is not fn.Transform)
            if thing is fn.Transform:
                parts += [
                    *_entry("Scaling", Scaling, False),
                    *_entry("Whitening", Whitening, False),
                ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
