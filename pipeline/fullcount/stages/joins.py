"""The two usual joins. Each raises if a row has several matches, which would count it twice, and keeps the order."""

from typing import Literal, TypedDict


class Join(TypedDict):
    how: Literal["left", "inner"]
    validate: Literal["m:1"]
    maintain_order: Literal["left"]


LOOK_UP = Join(how="left", validate="m:1", maintain_order="left")  # a row with no match stays, with nulls
MATCH = Join(how="inner", validate="m:1", maintain_order="left")  # a row with no match goes
