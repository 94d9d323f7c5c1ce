"""What every table shares, and checks that cannot pass in silence."""

from typing import Annotated, Any

import pandera.polars as pa
import polars as pl

FORMAT_VERSION = 1
Timestamp = Annotated[pl.Datetime, "us", "UTC"]


def rule(holds: pl.Expr) -> Any:
    """A check on every row. Null fails, since Pandera would let it pass."""

    def check(cls: type, data: pa.PolarsData) -> pl.LazyFrame:
        return data.lazyframe.select(holds.fill_null(False))

    return pa.dataframe_check(check)


def key(*columns: str) -> Any:
    """No two rows of a study share these columns."""
    return rule(pl.struct("study", *columns).is_unique())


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
        return {name: column.dtype.type for name, column in cls.to_schema().columns.items()}

    @classmethod
    def checked(cls, frame: pl.DataFrame) -> pl.DataFrame:
        """The model's columns of `frame`, in its order and types, validated."""
        typed = frame.select(pl.col(name).cast(dtype) for name, dtype in cls.dtypes().items())
        if typed.height:
            cls.validate(typed)
        return typed
