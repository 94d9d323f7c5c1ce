"""Find a model's rates: the user's, else genai-prices' bundled data. A match that rests on a guess says so."""

import datetime
import re
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

from fullcount.stages.ledger.sellers import listed_model, snapshot
from fullcount.study import Prices

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Not in the price data. Anthropic bills every token of US-only inference at 1.1 times its list price.
SURCHARGES: dict[tuple[str, str | None], float] = {("anthropic", "region:us"): 1.1}
MODE_KEYS = ("speed", "service_tier", "processing")
CHECKED_ON = re.compile(r"(?:checked|verified|as of)\b[^.]*?(?:\.\S[^.]*?)*(\d{4}-\d\d-\d\d)", re.IGNORECASE)


class Tier(NamedTuple):
    """Dollars per token, search or request, for calls whose prompt is over `above`. None: no rate is known."""

    above: int
    input: float | None
    cache_write: float | None
    cache_write_1h: float | None
    cache_read: float | None
    output: float | None
    reasoning: float | None
    web_search: float | None
    request: float


class Tariff(NamedTuple):
    source: str | None  # user or list; None if unpriced
    tiers: tuple[Tier, ...]
    note: str | None = None
    seller: str | None = None  # whose list the price is from
    guess: str | None = None  # why these may not be the rates that were billed


def unpriced(note: str) -> Tariff:
    return Tariff(None, (Tier(-1, None, None, None, None, None, None, None, 0.0),), note)


@cache
def data_version() -> str:
    return f"genai-prices {version('genai-prices')}"


@cache
def data_date() -> datetime.date:
    """The data carries no date of its own, so this is the last day on which it says that a price was checked."""
    providers = snapshot().providers
    notes = [p.price_comments for p in providers] + [model.price_comments for p in providers for model in p.models]
    return datetime.date.fromisoformat(max(day for note in notes if note for day in CHECKED_ON.findall(note)))


def _names(settings: Prices, provider: str | None, model: str) -> tuple[list[str], str | None, str]:
    """The names that a user's rate may have, and the provider and model to look for in the list."""
    spellings = [name.lower() for name in (f"{provider}/{model}", model)]
    aliases = {name.lower(): target for name, target in settings.aliases.items()}
    alias = next((aliases[name] for name in spellings if name in aliases), None)
    return ([*spellings, alias.lower()], None, alias) if alias else (spellings, provider, model)


def varies_within_a_day(settings: Prices, provider: str | None, model: str | None) -> bool:
    found = listed_model(*_names(settings, provider, model)[1:]) if model else None
    if found is None or isinstance(found, str):
        return False
    conditions: list[Any] = [
        *(found.info.prices if isinstance(found.info.prices, list) else ()),
        *(found.info.price_variants or ()),
    ]
    return any(hasattr(condition.constraint, "start_time") for condition in conditions)


def find_tariff(
    settings: Prices,
    provider: str | None,
    model: str | None,
    mode: str | None,
    modifier: str | None,
    when: datetime.datetime | None,
) -> Tariff:
    if model is None:
        return unpriced("no model is named")
    names, provider, model = _names(settings, provider, model)
    own = [rate for name in names for rate in settings.rates if rate.model.lower() == name]
    if rate := next((rate for rate in own if rate.mode == mode), None):
        per_million = (
            rate.input_mtok,
            rate.cache_write_mtok,
            rate.cache_write_1h_mtok,
            rate.cache_read_mtok,
            rate.output_mtok,
            rate.output_mtok,
        )
        per_token: list[Any] = [None if price is None else price / 1e6 for price in per_million]
        search = None if rate.web_searches_kcount is None else rate.web_searches_kcount / 1e3
        return Tariff("user", (Tier._make((-1, *per_token, search, 0.0)),))
    found = listed_model(provider, model)
    if isinstance(found, str):
        return unpriced(f"no rate for {mode} mode" if own else found)
    seller, info, guess = found.seller, found.info, found.guess
    mode = mode or found.mode
    when = when or datetime.datetime.combine(data_date(), datetime.time(12), datetime.UTC)
    context = None
    if mode is not None:
        offered = (v.when for v in info.price_variants or () if v.constraint is None or v.constraint.active(when))
        context = next((c for c in offered if len(c) == 1 and any(c.get(key) == mode for key in MODE_KEYS)), None)
        if context is None or not any(info is listed for listed in seller.models):
            return unpriced(f"no rate for {mode} mode")
    prices = info.get_prices(when, context)
    if prices.input_mtok is None and prices.requests_kcount is None and "free" not in info.id:
        return unpriced("the price data has no token rate")
    factor = SURCHARGES.get((seller.id, modifier))
    if modifier and not factor:
        guess = guess or f"the list price leaves out {modifier}"
    return Tariff("list", _tiers(prices, factor or 1.0), seller=seller.id, guess=guess)


def _tiers(prices: "ModelPrice", factor: float) -> tuple[Tier, ...]:
    def rate(above: int, *keys: str, per: float = 1e6) -> Any:
        """The first of `keys` that has a price: the library bills a kind with none as the kind that contains it."""
        price: Any = next((found for key in keys if (found := getattr(prices, key)) is not None), 0)
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(price, "base", price)) / per * (factor if per == 1e6 else 1)

    starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
    return tuple(
        Tier(
            above,
            rate(above, "input_mtok"),
            rate(above, "cache_write_mtok", "input_mtok"),
            rate(above, "cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
            rate(above, "cache_read_mtok", "input_mtok"),
            rate(above, "output_mtok"),
            rate(above, "output_reasoning_mtok", "output_mtok"),
            None if prices.web_searches_kcount is None else rate(above, "web_searches_kcount", per=1e3),
            rate(above, "requests_kcount", per=1e3),
        )
        for above in (-1, *sorted(starts))
    )
