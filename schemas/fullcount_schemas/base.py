"""What every table shares, and checks that cannot pass in silence."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import xor
from typing import Annotated, Any

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError

Timestamp = Annotated[pl.Datetime, "us", "UTC"]


def rule(holds: pl.Expr, screen: pl.Expr | None = None) -> Any:
    """A check on every row. Null fails, since Pandera would let it pass. A true `screen` proves it more cheaply."""

    def check(cls: type, data: pa.PolarsData) -> pl.LazyFrame:
        return data.lazyframe.select(holds.fill_null(False))

    vars(check)["screen"] = holds.fill_null(False).all() if screen is None else screen
    return pa.dataframe_check(check)


def key_hash(columns: Sequence[str]) -> pl.Expr:
    """Stands for several columns of text, which are slow to group by."""
    return reduce(xor, (pl.col(name).hash(seed) for seed, name in enumerate(columns)))


def key(*columns: str) -> Any:
    """No two rows of a study share these columns."""
    names = ("study", *columns)
    return rule(pl.struct(names).is_unique(), screen=key_hash(names).n_unique() == pl.len())


def within(low: float, high: float | None, *columns: str) -> Any:
    """Each of the columns is null or in range."""
    values = pl.col(*columns)
    return rule(pl.all_horizontal((values >= low if high is None else values.is_between(low, high)).fill_null(True)))


def optional() -> Any:
    return pa.Field(nullable=True)


def one_of(*values: str, nullable: bool = False) -> Any:
    return pa.Field(isin=values, nullable=nullable)


class Table(pa.DataFrameModel):
    study: str

    floats_are_finite = rule(pl.all_horizontal(pl.lit(True), pl.col(pl.Float64).is_finite().fill_null(True)))

    class Config:
        strict = True

    def __init_subclass__(cls, **options: Any) -> None:
        for name, value in (vars(Table) | vars(cls)).items():  # so that a failure names the rule
            if isinstance(value, classmethod) and value.__func__.__name__ == "check":
                value.__func__.__name__ = name
        super().__init_subclass__(**options)  # type: ignore[no-untyped-call]

    @classmethod
    def dtypes(cls) -> dict[str, pl.DataType]:
        return _compiled(cls)[0]

    @classmethod
    def checked(cls, frame: pl.DataFrame) -> pl.DataFrame:
        """The model's columns of `frame`, in its order and types, validated."""
        dtypes, screens = _compiled(cls)
        for name, dtype in dtypes.items():
            column = frame[name]
            if dtype.is_integer() and column.dtype.is_float() and (column % 1 != 0).any():  # the cast would cut it
                cause = f"column '{name}' holds a number that is not whole"
                raise SchemaError(cls.to_schema(), frame, cause)  # type: ignore[no-untyped-call]
        typed = frame.select(pl.col(name).cast(dtype) for name, dtype in dtypes.items())
        if screens is None or not all(typed.lazy().select(screens).collect(engine="in-memory").row(0)):
            # Rule by rule, to name the one that fails, and even if the caller has turned Pandera off.
            with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
                cls.validate(typed)
        return typed


@cache
def _compiled(model: type[Table]) -> tuple[dict[str, pl.DataType], list[pl.Expr] | None]:
    """The model's types, and all its checks as one query: Pandera runs one per column and rule, ten times the cost.

    A model that has anything but `rule`, `optional` and `one_of` gets no such query, and is left to Pandera.
    """
    schema = model.to_schema()
    members = {name: value for owner in reversed(model.__mro__) for name, value in vars(owner).items()}
    rules = [value.__func__ for value in members.values() if isinstance(value, classmethod)]
    screens = [vars(rule)["screen"] for rule in rules if "screen" in vars(rule)]
    is_covered = len(screens) == len(schema.checks) and not (schema.unique or schema.parsers)
    for name, column in schema.columns.items():
        if not column.nullable:
            screens.append(pl.col(name).null_count() == 0)
        lists = [
            check.statistics["allowed_values"] for check in column.checks if check.name == "isin" and check.ignore_na
        ]
        screens += [pl.col(name).is_in(allowed).all() for allowed in lists]
        is_covered &= len(lists) == len(column.checks) and not (column.unique or column.parsers)
    dtypes = {name: column.dtype.type for name, column in schema.columns.items()}
    return dtypes, [screen.alias(str(number)) for number, screen in enumerate(screens)] if is_covered else None
