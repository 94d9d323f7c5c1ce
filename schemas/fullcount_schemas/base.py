"""What every table shares, and checks that cannot pass in silence."""

import inspect
import threading
from collections.abc import Sequence
from functools import cache, reduce
from operator import xor
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError
from typing_extensions import TypeAliasType

Timestamp = Annotated[pl.Datetime, "us", "UTC"]
COMPILING = threading.Lock()  # Pandera builds a schema in the attributes of its class
TIMES = ("timestamp", "started", "ended", "until")


def column_type(name: str, hint: Any) -> Any:
    """Of a record's field. Records hold times, and words from a fixed list, as text."""
    plain = (get_args(hint) or (hint,))[0]
    return Timestamp if name in TIMES else plain if plain in (int, float, bool) else str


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


class Model(pa.DataFrameModel):
    """The columns and rules of a table, or of a frame between stages."""

    study: str

    floats_are_finite = rule(pl.all_horizontal(pl.lit(True), pl.col(pl.Float64).is_finite().fill_null(True)))

    class Config:
        strict = True

    def __init_subclass__(cls, record: type | None = None, **options: Any) -> None:
        """With `record`, the model also has a column for each field of that class."""
        declared = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
        for name, hint in get_type_hints(record).items() if record else ():
            if name not in declared:
                field = pa.Field(nullable=NoneType in get_args(hint))
                field.__set_name__(cls, name)
                setattr(cls, name, field)
                cls.__annotations__ = inspect.get_annotations(cls) | {name: column_type(name, hint)}
        for name, value in (vars(Model) | vars(cls)).items():  # so that a failure names the rule
            if isinstance(value, classmethod) and value.__func__.__name__ == "check":
                value.__func__.__name__ = name
        super().__init_subclass__(**options)  # type: ignore[no-untyped-call]

    @classmethod
    def dtypes(cls) -> dict[str, pl.DataType]:
        return _dtypes(cls)

    @classmethod
    def stack(cls, *frames: pl.DataFrame) -> pl.DataFrame:
        """The model's columns of the frames, one below the other."""
        return pl.concat(frame.select(list(cls.dtypes())) for frame in frames)

    @classmethod
    def padded(cls, frame: pl.DataFrame, **defaults: pl.Expr) -> pl.DataFrame:
        """The model's columns, in its types. Those that `frame` lacks take their default, or are null."""
        absent = (defaults.get(name, pl.lit(None)).alias(name) for name in cls.dtypes() if name not in frame.columns)
        typed = frame.with_columns(absent).select(pl.col(name).cast(dtype) for name, dtype in cls.dtypes().items())
        return typed.head(frame.height)

    @classmethod
    def checked(cls, frame: pl.DataFrame) -> pl.DataFrame:
        """The model's columns of `frame`, in its order and types, validated."""
        dtypes, screens = _dtypes(cls), screens_of(cls)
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


M = TypeVar("M", bound=Model)
Frame = TypeAliasType("Frame", pl.DataFrame, type_params=(M,))  # in a signature, Frame[Runs] has the columns of Runs


@cache
def _dtypes(model: type[Model]) -> dict[str, pl.DataType]:
    """From the annotations, since Pandera is slow to build a schema and most frames are never checked."""
    hints = get_type_hints(model, include_extras=True)
    columns = {name: hint for name, hint in hints.items() if name[0] != "_" and name != "Config"}
    return dict(
        pl.Schema({name: pl.Datetime("us", "UTC") if hint == Timestamp else hint for name, hint in columns.items()})
    )


@cache
def screens_of(model: type[Model]) -> list[pl.Expr] | None:
    """All the model's checks as one query: Pandera runs one per column and rule, ten times the cost.

    A model that has anything but `rule`, `optional` and `one_of` gets no such query, and is left to Pandera.
    """
    with COMPILING:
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
    return [screen.alias(str(number)) for number, screen in enumerate(screens)] if is_covered else None
