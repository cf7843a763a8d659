"""From YAML, mappings and `--set` flags to a checked Config, with errors that name the key."""

import copy
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from heptrkx.errors import InputError, cause_of
from heptrkx.settings.original import MODEL_ALIASES, model_settings, translate_yaml
from heptrkx.settings.sections import BuildSettings, Config
from heptrkx.specs.methods import METHODS, USUAL
from heptrkx.system.user_paths import user_path

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Overrides = Mapping[str, Any] | Iterable[str]


def load_config(source: ConfigSource = None, overrides: Overrides = ()) -> Config:
    """Read settings and check them. What is left out stays open, for `with_defaults` to fill."""
    name, origin, given = "default", "", as_pairs(overrides)
    tree: Mapping[str, Any]
    if isinstance(source, Config):
        tree, name = source.model_dump(exclude_unset=True), source._name
        if not isinstance(frame := source.data.coordinates, str):  # whose kind its keys tell
            tree["data"]["coordinates"] = frame.model_dump()
    elif source is None or isinstance(source, Mapping):
        tree = source or {}
    else:
        path = user_path(source)
        tree = translate_yaml(read_yaml(path), path, overridden=dict(given))
        name, origin = path.stem, f"{path}: "
        if path.name == "config.yaml" and path.with_name("run.json").exists():
            tree = saved_settings(tree, dict(given).get("build.method"))
    merged: dict[str, Any] = {}
    for key, value in [*tree.items(), *given]:
        _assign(merged, str(key), value)
    if isinstance(model := merged.get("model"), dict) and model.get("name") in MODEL_ALIASES:
        for key, value in model_settings(model["name"]).items():
            _assign(merged, key, value)
    try:
        config = Config.model_validate(merged)
    except ValidationError as error:
        key, message = _explain(error)
        overridden = not key or any(key.startswith(str(other)) for other, _ in given)
        raise InputError(message if overridden else origin + message) from None
    config._name = name
    return config


def saved_settings(tree: Mapping[str, Any], new_method: object = None) -> dict[str, Any]:
    """Take a run's own settings without its idle keys, and without what a method that is being
    replaced had implied."""
    sections = {name: x for name, x in tree.items() if isinstance(x, dict)}
    values, build = {**tree, **flatten(sections)}, sections.get("build", {})
    values.setdefault("train.optimiser", "adam")  # the earliest runs had no other
    old = str(build.get("method"))
    unchanged = [key for key in build if build[key] == getattr(BuildSettings(), key, None)]
    dropped = [] if old in METHODS else unchanged
    for method in {old, str(new_method)} & METHODS.keys():
        dropped += BuildSettings.idle_keys(build, method)
    dropped = [*sections, *(f"build.{key}" for key in dropped)]
    if new_method not in (None, old):
        implied = implied_by(old)
        dropped += [x for x in METHODS["triplets"].implies if values.get(x) == implied[x]]
    return {key: value for key, value in values.items() if key not in dropped}


def implied_by(method: str) -> dict[str, Any]:
    return USUAL | dict(METHODS[method].implies if method in METHODS else {})


def with_defaults(config: Config) -> Config:
    """Fill in each setting that was left to the model or to `build.method`, but for the recipe."""
    method = config.build.method
    method = "cuts" if method == "auto" and config.build.possible_methods == ["cuts"] else method
    defaults = {**config.model.spec.defaults, **implied_by(method), "build.method": method}
    if config.model.spec.node_messages and config.sampling.fanout:
        defaults["model.steps"] = len(config.sampling.fanout)
    current, usual = flatten(config.model_dump()), flatten(Config().model_dump())
    return load_config(config, {k: v for k, v in defaults.items() if current[k] == usual[k]})


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Sections of settings as `section.key` to value."""
    return {f"{name}.{key}": value for name, keys in tree.items() for key, value in keys.items()}


def settings(section: type[BaseModel] = Config, at: str = "") -> dict[str, FieldInfo]:
    """Every dotted key, sections included, with its definition."""
    found = {}
    for name, info in section.model_fields.items():
        found[at + name] = info
        for inner in _sections_in(info.annotation):
            found |= {k: v for k, v in settings(inner, f"{at}{name}.").items() if k not in found}
    return found


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections_in(inner)


def as_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    given = overrides.items() if isinstance(overrides, Mapping) else map(parse_setting, overrides)
    return list(given)


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: write it as key=value, such as train.epochs=5")
    try:
        return key.strip(), yaml.load(value, _Loader)
    except yaml.YAMLError as error:
        if value.startswith("*"):  # a glob, which YAML takes for an alias
            return key.strip(), value
        raise InputError(f"--set {text}: the value is not YAML: {_problem(error)}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        tree = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {cause_of(error)}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path}: is not UTF-8 or UTF-16 text ({error.reason}, at position {error.position})"
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {_problem(error)}") from None
    if tree is not None and not isinstance(tree, dict):
        raise InputError(f"{path}: a config is sections of `key: value`, not {str(tree)[:40]!r}")
    return tree or {}


class _Loader(yaml.SafeLoader):
    """YAML as people write it: 1e-3 is a number, 010 is ten, and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _decimal(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    padded = re.fullmatch(r"[-+]?0\d+", node.value)
    return int(node.value) if padded else loader.construct_yaml_int(node)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:int", _decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _problem(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark is not None:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return " ".join(str(error).split())


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    if key in Config.model_fields and (value is None or isinstance(value, Mapping)):
        for inner, item in (value or {}).items():  # a section merges with what is there
            _assign(tree, f"{key}.{inner}", item)
        return
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[last] = copy.deepcopy(value)


def _explain(error: ValidationError) -> tuple[str, str]:
    """The key at fault and one line about it. A union of types reports once for each member."""
    known = list(settings())
    problems = []
    for problem in error.errors():
        key = ""
        for part in problem["loc"]:  # leave out the names that pydantic gives union members
            if f"{key}.{part}".lstrip(".") in known:
                key = f"{key}.{part}".lstrip(".")
        if problem["type"] == "extra_forbidden":
            key, value = f"{key}.{problem['loc'][-1]}".lstrip("."), problem["input"]
            if isinstance(value, dict) and value:
                key += f".{next(iter(value))}"
            if ":" in key:
                return key, f"unknown key {key}; YAML needs a space after each colon"
            return key, f"unknown key {key}; did you mean {_nearest(key, known)}?"
        problems.append((key, problem))
    key = max((key for key, _ in problems if key.startswith(problems[0][0])), key=len)
    mine = [problem for other, problem in problems if other == key]
    checks = [p for p in mine if p["type"] == "value_error"]
    if checks and isinstance(checks[0]["input"], dict):
        cause = checks[0]["msg"].removeprefix("Value error, ")
        return ("", cause) if "." not in key else (key, f"{key}: {cause}")
    causes = dict.fromkeys(
        "should be a mapping of keys to values"
        if p["type"] == "model_type"
        else p["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for p in sorted(mine, key=lambda p: p["type"] == "literal_error")  # 'auto' comes last
    )
    return key, f"{key} is {mine[0]['input']!r}, but {', or '.join(causes)}"


def _nearest(key: str, known: list[str]) -> str:
    same_name = [other for other in known if other.endswith("." + key.rpartition(".")[2])]
    return difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
