"""One conversation in a trial: which agent had it, in which stages, and where its logs are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from fullcount.formats.atif.converters import writer_name
from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.harbor.results import AgentConfig, Context, Stage, elapsed
from fullcount.formats.kit.fields import mapping, seconds
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.source import Source

BASE_URL = re.compile(r"(?:ANTHROPIC|OPENAI|LLM)_(?:BASE_URL|API_BASE)")
SERVICE_TIER = re.compile(rb'"service_tier":"(flex|priority)"')


@dataclass
class Session:
    origin: Source  # the trial's result
    row: Agent  # names the session and its run
    name: str  # Harbor's name for the agent
    config: AgentConfig
    version: object
    stages: list[tuple[Stage, Source]]  # each with its log folder; several if later steps resumed the first
    began: float | None  # when the trial began
    seeded: bool = False  # with an earlier run's history

    @property
    def custom(self) -> str | None:
        """The import path of an agent that is not one of Harbor's, whatever it calls itself."""
        path = self.config.import_path or (self.name if ":" in self.name and not self.name.startswith("acp:") else None)
        return path if path and not path.startswith("harbor.") else None

    @property
    def writer(self) -> str:
        return self.custom or writer_name(self.name)

    @property
    def results(self) -> list[Context]:
        return [stage.agent_result or Context() for stage, _ in self.stages]

    @property
    def failed(self) -> bool:
        return any(stage.exception_info for stage, _ in self.stages)

    def own_start(self, times: Iterable[str | None]) -> float:
        """When the seeded history ends and the trial's own work begins.

        The logs' clock may be behind Harbor's, so it is no later than their last time less the agent's duration.
        """
        if not (self.seeded and self.began):
            return 0
        took, last = elapsed([stage for stage, _ in self.stages]), max(filter(None, map(seconds, times)), default=None)
        return self.began if self.failed or took is None or last is None else min(self.began, last - took)

    def add_billing(self, found: Evidence) -> None:
        """Say what the trial's settings show of the model, its seller and its terms, where the logs did not."""
        config, kwargs = self.config, mapping(self.config.kwargs)
        from_env = (value for key, value in mapping(config.env).items() if BASE_URL.fullmatch(key))
        base_url = config.base_url or kwargs.get("api_base") or next(from_env, None)
        provider, model = provider_and_model(config.model_name)
        tier = SERVICE_TIER.search(msgspec.json.encode(kwargs))
        usage = (*found.calls, *found.totals)
        sellers = {named: seller(named or provider, model, base_url) for named in {row.provider for row in usage}}
        unnamed = not any(row.model for row in usage)
        for row in usage:
            row.model = model if unnamed else row.model
            row.provider = sellers[row.provider]
            row.mode = row.mode or (tier and tier[1].decode())
