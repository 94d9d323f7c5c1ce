"""What an Inspect log shows of how each call was billed: the seller, the model that served it, and its terms."""

import re
from functools import cache
from typing import Any

from fullcount.formats.evidence import Call, amount
from fullcount.formats.inspect_log.log import Event, Generation, Output, Response, Spec
from fullcount.formats.kit.counts import set_hourly_writes
from fullcount.formats.kit.fields import mapping, seconds, text
from fullcount.formats.kit.sellers import CLOSED_WEIGHTS, LOOPBACK, billing_mode, host_of, provider_and_model
from fullcount.formats.kit.terms import priced_media, web_searches

SERVICES = ("azure", "bedrock", "vertex")  # as in `anthropic/bedrock/<model>`
BATCHING = ("openai/", "anthropic/", "google/", "grok/", "together/")  # the other providers ignore `batch`
SAME_MODEL = re.compile(r"(-\d{4}-?\d\d-?\d\d|-\d{3,4})?")  # an alias is served under a dated name
OWN_HOSTS = {
    "azure": (".azure.com",),
    "azureai": (".azure.com",),
    "bedrock": (".amazonaws.com",),
    "google": (".googleapis.com",),
    "vertex": (".googleapis.com",),
    "grok": ("api.x.ai",),
    "openrouter": ("openrouter.ai",),
}
SERVER_TOOL = re.compile(rb'"tool_type":\s*"(?:web_search|code_execution)"')
# From this version, a sample moves to the 1-hour cache once its requests are further apart than the 5-minute one lasts.
LENGTHENS_CACHE, CACHE_S = (0, 3, 264), 300


@cache
def seller_and_model(name: str | None) -> tuple[str | None, str | None]:
    provider, model = provider_and_model(name)
    service, slash, rest = (model or "").partition("/")
    if slash and (service in SERVICES or (provider or "").startswith("openai-api")):
        return service, rest
    return provider, model


class Billing:
    """For one sample's calls, in order: one whose response was not kept is taken to be billed like the last."""

    def __init__(self, spec: Spec, release: tuple[int, ...]) -> None:
        self.spec, self.release = spec, release
        self.responses: dict[str | None, Response] = {}  # each model's last
        self.last_write: float | None = None
        self.may_be_hourly = False

    def describe(self, call: Call, event: Event, output: Output) -> None:
        name, config = text(event.model), event.config or Generation()
        call.provider, call.model = seller_and_model(name)
        call.model = _served(call, output)
        base_url, arguments = self._settings(event)
        own = event.call.response if event.call and event.call.response and output.usage else None
        if own:
            self.responses[name] = own
        last = self.responses.get(name) or Response()
        usage = mapping(last.usage or last.google_usage)

        asked = arguments | mapping(arguments.get("extra_body")) | mapping(config.extra_body)
        served = {"service_tier": last.service_tier or usage.get("serviceTier")} | usage
        first, second = (served, asked) if own else (asked, served)  # its own response outranks what was asked for

        def term(key: str) -> Any:
            return first.get(key) or second.get(key)

        if config.batch and (name or "").startswith(BATCHING):
            call.mode = "batch"
        else:
            call.mode = "fast" if term("speed") == "fast" else billing_mode(str(term("service_tier")).lower())

        call.web_searches = web_searches(usage) if own else 0
        call.cost_reported_usd = amount(mapping(output.metadata).get("openrouter_cost")) or call.cost_reported_usd
        if call.cache_write_tokens or call.cache_read_tokens:
            self._add_lifetime(call, mapping(usage.get("cache_creation")) if own else {}, arguments.get("cache_ttl"))

        host = _custom_host(call.provider, base_url)
        if host and LOOPBACK.fullmatch(host):  # a proxy if the model's weights are closed, else its own server
            call.provider, host = call.provider if CLOSED_WEIGHTS.search(call.model or "") else "local", None
        if host:
            call.modifier = "the terms of a custom endpoint"
        elif output.fallback and "served_usage" in mapping(output.fallback.metadata):
            call.modifier = "a fallback partway through a turn"
        elif media := priced_media(usage):
            call.modifier = f"{media} tokens"
        elif not call.web_searches and SERVER_TOOL.search(event.output):
            call.modifier = "the provider's own tools"
        elif term("inference_geo") == "us":
            call.modifier = "region:us"

    def _settings(self, event: Event) -> tuple[str | None, dict[str, Any]]:
        """The base URL and arguments of the eval's model, or of a role's. Other models' are not logged."""
        spec = self.spec
        role = mapping(mapping(spec.model_roles).get(text(event.role) or ""))
        if role.get("model") == event.model:
            return text(role.get("base_url")), mapping(role.get("args"))
        return (text(spec.model_base_url), mapping(spec.model_args)) if event.model == spec.model else (None, {})

    def _add_lifetime(self, call: Call, lifetimes: dict[str, Any], setting: object) -> None:
        now, hourly = seconds(call.timestamp), lifetimes.get("ephemeral_1h_input_tokens")
        if now and self.last_write and now - self.last_write > CACHE_S and self.release >= LENGTHENS_CACHE:
            self.may_be_hourly = True
        self.last_write = now
        if not call.cache_write_tokens:
            return
        if type(hourly) is int and hourly >= 0:
            set_hourly_writes(call, hourly)
            self.may_be_hourly |= hourly > 0
        elif setting == "1h":
            call.cache_write_1h_tokens = call.cache_write_tokens
        elif setting == "5m" or not self.may_be_hourly:
            call.cache_write_1h_tokens = 0


def _served(call: Call, output: Output) -> str | None:
    """The name asked for may be a deployment's or a router's. It stays where it says more than the served one."""
    asked = call.model or ""
    served = (output.fallback and output.fallback.fallback_model) or (text(output.model) if output.usage else None)
    if not served or (served.startswith(asked) and SAME_MODEL.fullmatch(served, len(asked))):
        return call.model
    is_route = asked.endswith(f"/{served}") or served.endswith(f"/{asked}") or asked.startswith(f"{served}:")
    return call.model if is_route or (call.provider == "bedrock" and not asked.startswith("arn:")) else served


@cache
def _custom_host(seller: str | None, base_url: str | None) -> str | None:
    host, seller = host_of(base_url or ""), seller or ""
    return None if host.startswith(f"api.{seller}.") or host.endswith(OWN_HOSTS.get(seller, ())) else host or None
