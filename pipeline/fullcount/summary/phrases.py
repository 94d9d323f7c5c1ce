"""What the summary, the methods and the captions all say."""

from collections.abc import Iterable

from fullcount.analysis.tables import Tables
from fullcount.summary.cells import amount, listing, plural
from fullcount.summary.document import Sign
from fullcount_schemas.metrics import METRICS

METRIC_NAMES = {name: metric.words for name, metric in METRICS.items()}
PRICE_SOURCES = {"user": "the study file's rates", "list": "list prices", "reported": "the sources' own figures"}
MAY_HOLD_CACHE = "Some counts have no cache split and may hold cached tokens."
MOST_NAMED, LONGEST_LISTING = 5, 90


def used_less(metric: str) -> str:
    words = METRIC_NAMES[metric]
    return {"usd": "cost less", "s": f"used less {words}"}.get(METRICS[metric].unit, f"used fewer {words}")


def spend(value: float, metric: str, sign: Sign = "") -> str:
    """An amount with its unit, for a sentence."""
    unit = METRICS[metric].unit
    return amount(value, unit, sign).text + (f" {unit}" if unit in ("tokens", "calls") else "")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def price_sources(used: Iterable[str]) -> str:
    """From the ledger's `price_source`. Empty if nothing was priced."""
    return listing([text for name, text in PRICE_SOURCES.items() if name in used])


def unlogged(result: Tables) -> str:
    return "; ".join(sorted({name for names in result.arms["unlogged"].drop_nulls() for name in names.split("; ")}))


def named(names: list[str], noun: str = "arm") -> str:
    """Arms by name, or by number where the names would bury the sentence."""
    fits = len(names) <= 1 or (len(names) <= MOST_NAMED and len(listing(names)) < LONGEST_LISTING)
    return listing(names) if fits else plural(len(names), noun)


def the_rest(total: int, most: int, where: str) -> list[str]:
    """What to say below a list that ends after `most` rows."""
    return [f"{total - most:,} more {'is' if total - most == 1 else 'are'} in {where}."] if total > most else []
