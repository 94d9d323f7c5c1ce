"""The roles that spend is booked to, the bases on which tokens are counted, and how a tracked spawn ends."""

from typing import Literal

Role = Literal["driver", "worker", "judge", "side", "unattributed"]
Basis = Literal["total", "io", "processed"]
SpawnEnd = Literal["complete", "no-handoff", "failed", "terminated"]
