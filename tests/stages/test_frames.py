"""Every frame that a stage takes or gives has exactly the columns and types that its signature names."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
from functools import cache
from typing import get_args, get_origin, get_type_hints

import pandera.errors
import polars as pl
import pytest

import fullcount.stages
from fullcount.stages import frames
from fullcount_schemas.base import Frame, Model
from support import CAPTURES, EXAMPLE, ROOT, analyse

hints_of = cache(get_type_hints)


def models_held(value, hint):
    """Validate each frame in a value against the model that its hint names."""
    if get_origin(hint) is Frame:
        (model,) = get_args(hint)
        assert dict(value.schema) == model.dtypes(), model.__name__
        model.checked(value)
        return {model}
    if dataclasses.is_dataclass(value):
        return {m for name, inner in hints_of(type(value)).items() for m in models_held(getattr(value, name), inner)}
    return set()


def test_each_stage_keeps_to_its_signature(monkeypatch):
    names = [found.name for found in pkgutil.walk_packages(fullcount.stages.__path__, "fullcount.stages.")]
    modules = [*map(importlib.import_module, [*names, "fullcount.analysis.count", "fullcount.analysis.placed"])]
    seen = set()

    def checking(stage):
        def checked(*arguments, **named):
            given = inspect.signature(stage).bind(*arguments, **named).arguments
            given["return"] = stage(*arguments, **named)
            for name, value in given.items():
                seen.update(models_held(value, hints_of(stage).get(name)))
            return given["return"]

        return checked

    for module in modules:
        for name, stage in list(vars(module).items()):
            is_ours = inspect.isfunction(stage) and stage.__module__ in names
            if is_ours and (name[0] != "_" or Frame in map(get_origin, stage.__annotations__.values())):
                monkeypatch.setattr(module, name, checking(stage))
    logs = ["claude-code/resume-fork", "claude-code/sigkill", "codex/subagents", "harbor/job", "otel/double-wrapped"]
    analyse(EXAMPLE, *(CAPTURES / name / "logs" for name in logs))

    declared = {model for model in vars(frames).values() if isinstance(model, type) and issubclass(model, Model)}
    assert {model.__name__ for model in declared - seen} == {"Model", "Record", "Located", "InTree", "InRun"}


def test_a_frame_that_breaks_its_model_is_caught():
    problems = frames.Problems.padded(pl.DataFrame({"study": "s", "kind": "skipped", "detail": "why"}))
    assert models_held(problems, Frame[frames.Problems])
    with pytest.raises(AssertionError):
        models_held(problems.with_columns(undeclared=1), Frame[frames.Problems])
    with pytest.raises(pandera.errors.SchemaError):
        models_held(problems.with_columns(kind=pl.lit(None, pl.String)), Frame[frames.Problems])


def test_each_join_states_its_cardinality():
    silent = []
    for path in (ROOT / "pipeline").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "join":
                given = {keyword.arg: getattr(keyword.value, "value", None) for keyword in call.keywords}
                only_filters = given.get("how") in ("semi", "anti")
                if given.keys() & {"on", "left_on"} and not (only_filters or given.keys() & {"validate", None}):
                    silent.append(f"{path.name}:{call.lineno}")
    assert silent == []
