"""Describes the installed qitos's names and commands, and finds what a description has lost."""

import ast
import importlib
import inspect
import tomllib
from inspect import Parameter
from pkgutil import resolve_name

import click

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_ours(code):
    return getattr(code, "__module__", "").startswith(("qitos", "templates"))


def members(cls):
    """The public members that our classes give `cls`, with the attributes that they set on self."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names.update(vars(base), vars(base).get("__annotations__", ()))
        for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(base)))):
            if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                names.update(
                    one.attr
                    for one in ast.walk(node)
                    if isinstance(one, ast.Attribute)
                    and isinstance(one.ctx, ast.Store)
                    and getattr(one.value, "id", "") == "self"
                )
    protocols = {"__call__", "__iter__", "__len__"}
    protocols |= {"__enter__", "__exit__", "__aenter__", "__aexit__"}
    public = {name for name in names if not name.startswith("_") or name in protocols}
    return sorted(public - {"model_config", "model_post_init"})


def signature(code, method=False):
    """Such as `(a, b=..., *, c)`, or "" for what is not called."""
    try:
        parameters = list(inspect.signature(code).parameters.values())[method:]
    except (TypeError, ValueError):
        return ""
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in parameters
    ]
    text = str(inspect.Signature(bare)).replace("Ellipsis", "...")
    is_async = inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
    return f"async {text}" if is_async else text


def describe(path):
    """The signatures of `module:name` and of its members, by path. Empty if it is gone."""
    module, _, name = path.partition(":")
    try:
        code = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return {}
    found = {path: signature(code)}
    for member in members(code) if inspect.isclass(code) else ():
        method = inspect.isfunction(inspect.getattr_static(code, member, None))
        found[f"{path}.{member}"] = signature(getattr(code, member, None), method)
    return found


def _parameters(text):
    return inspect.signature(eval(f"lambda {text.removeprefix('async ')[1:-1]}: 0")).parameters


def broken_calls(released, today):
    """Why a call that fits the signature `released` may not fit `today`."""
    if not released:
        return
    if not today or released.startswith("async") != today.startswith("async"):
        yield "is no longer called in the same way"
        return
    old, new = _parameters(released), _parameters(today)
    places = [one for one in new.values() if one.kind in POSITIONAL]
    kept = set()
    for place, was in enumerate(old.values()):
        if was.kind in VARIADIC:
            now = next((one for one in new.values() if one.kind == was.kind), None)
        elif was.kind == was.POSITIONAL_ONLY:
            now = places[place] if place < len(places) else None
        else:
            now = new.get(was.name)
            now = now if now and now.kind in (now.POSITIONAL_OR_KEYWORD, now.KEYWORD_ONLY) else None
        if now is None:
            yield f"lost {was.name}"
            continue
        kept.add(now.name)
        if was.kind in POSITIONAL and places[place : place + 1] != [now]:
            yield f"moved {was.name}"
        if was.default is not was.empty and now.default is now.empty:
            yield f"requires {was.name}"
    for now in new.values():
        if now.name not in kept and now.default is now.empty and now.kind not in VARIADIC:
            yield f"requires {now.name}"


def lost_names(released):
    today = {}
    for path in released:
        if "." not in path.partition(":")[2]:
            today |= describe(path)
    return [
        f"{path} {problem}"
        for path, was in released.items()
        for problem in (broken_calls(was, today[path]) if path in today else ["is gone"])
    ]


def describe_command(name, command):
    """What may be typed after `name`: each subcommand, flag and argument, with its traits."""
    context = click.Context(command, **command.context_settings)
    found, arguments = {name: ""}, 0
    for one in command.get_params(context):
        traits = ["switch" if getattr(one, "is_flag", False) else "value"]
        traits += ["required" if one.required else "optional"]
        traits += ["repeats"] * (one.multiple or one.nargs == -1)
        traits += [f"={choice}" for choice in getattr(one.type, "choices", ())]
        arguments += isinstance(one, click.Argument)
        spellings = one.opts + one.secondary_opts
        for spelling in spellings if isinstance(one, click.Option) else [f"<{arguments}>"]:
            found[f"{name} {spelling}"] = " ".join(traits)
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            found |= describe_command(f"{name} {inner}", command.get_command(context, inner))
    return found


def describe_scripts(checkout):
    scripts = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["scripts"]
    found = {}
    for name, target in scripts.items():
        if name != "qitos" and target == scripts.get("qitos"):
            found[name] = "alias"
        else:
            found |= describe_command(name, resolve_name(target))
    return found


def lost_commands(released, today):
    problems = [f"{name} is gone" for name in released if name not in today]
    for name, traits in today.items():
        was, now = set(released.get(name, "").split()), set(traits.split())
        if "required" in now - was and name.rpartition(" ")[0] in released:
            problems.append(f"{name} is now required")
        lost = was - now - {"required", "optional"}
        if "=" not in traits:  # Free text takes every former choice.
            lost = {one for one in lost if not one.startswith("=")}
        problems += [f"{name} lost {one}" for one in sorted(lost)]
    return problems
