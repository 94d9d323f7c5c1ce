"""The roles that spend is booked to, and the bases on which tokens are counted."""

from typing import Literal

Role = Literal["driver", "worker", "judge", "side", "unattributed"]
Basis = Literal["total", "io", "processed"]
