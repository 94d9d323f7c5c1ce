"""Which seller's entry in the price data a logged model is, and whether that is certain."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

LOCAL = re.compile(r"ollama|vllm|lm.?studio|llama.?(cpp|file)|sglang|local|^hf$|mlx|transformer|gpt4all|mockllm")
LOCAL_NAME = re.compile(
    r"\.gguf$|:(latest|\d[\d.]*[bm]\b.*)$|[-_.](q\d(_\w+)?|awq|gptq|mlx)$"
)  # Ollama's tags, quantised files
BEDROCK_NAME = re.compile(r"(?:(\w+(?:-\w+)?)\.)?(?:anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.\w")
# Harnesses' names for sellers, where the price data does not know them.
SELLERS = {
    "bedrock": "aws",
    "amazon-bedrock": "aws",
    "aws.bedrock": "aws",
    "aws_bedrock": "aws",
    "bedrock_converse": "aws",
    "azureai": "azure",
    "azure_ai": "azure",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "az.ai.openai": "azure",
    "azure-openai": "azure",
    "together_ai": "together",
    "togetherai": "together",
    "fireworks_ai": "fireworks",
    "fireworks-ai": "fireworks",
    "github_copilot": "github-copilot",
    "z-ai": "zai",
    "x_ai": "x-ai",
    "grok": "x-ai",
}
SEVERAL_LISTS = ("zhipuai", "minimax", "moonshotai")  # makers with one list for China and another for elsewhere
ROUTERS = ("openrouter",)  # the host that served the call sets the price
# What may follow a listed name without changing the price: a date, a revision or a context size.
SAME_PRICE = re.compile(r"([-@_]\d{4}-?\d\d-?\d\d|-\d\d-?\d{2,4}|-0\d\d?|-v\d(:\d)?|-latest|-preview|-0|\[1m])+$")


class Listed(NamedTuple):
    seller: "Provider"
    info: "ModelInfo"
    mode: str | None  # a mode that is written as part of the name
    guess: str | None


@cache
def snapshot() -> "DataSnapshot":
    """Always the bundled data, even if the calling program has turned on the library's updates."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


@cache
def listed_model(provider: str | None, model: str) -> Listed | str:
    """The entry, or why there is none. A model's maker is its seller unless the log suggests another."""
    *route, name = model.lower().removeprefix("models/").split("/")  # as Google's API writes its names
    named = [SELLERS.get(part, part) for part in (provider and provider.lower(), *route) if part]
    if any(map(LOCAL.search, named)) or LOCAL_NAME.search(name):
        return "a local model has no list price"
    if bedrock := BEDROCK_NAME.match(name):
        named = ["aws"]
    # Through `openai/azure/gpt-5` or `anthropic/bedrock/...`, the first name is only the kind of API.
    named.sort(key=lambda seller: seller in ("openai", "anthropic"))
    spellings = dict.fromkeys((model.lower(), "/".join((*route[1:], name)), name))
    found = next(filter(None, (_find(named[0], spelling) for spelling in spellings)), None) if named else None
    guess = None
    if found is None:
        found = next(filter(None, (_find(seller, name) for seller in (*named[1:], None))), None)
        if found is None:
            return "model is not in the price data"
        if named and not (named[0] in ("openai", "anthropic") and found[0].id in named):
            guess = f"{named[0]} may not sell it at the list price of {found[0].id}"
        elif found[0].id in SEVERAL_LISTS:
            guess = "its maker has several price lists, and the log names no seller"
    seller, info = found
    mode = "fast" if name.endswith("-fast") and "fast" not in info.id else None
    if seller.id in ROUTERS:
        guess = "a router's price depends on the host that served the call"
    elif seller.id == "aws" and "anthropic" in info.id and not (bedrock and bedrock[1]):
        guess = "Bedrock's price depends on the region, which the log does not name"
    elif bedrock and bedrock[1] == "us-gov":
        guess = "GovCloud has a price list of its own"
    elif seller.id == "openai" and "gpt-oss" in info.id:
        guess = "its maker does not serve it, and the log names no other seller"
    elif not _is_listed_name(name.removesuffix("-fast") if mode else name, info):
        guess = guess or f"the name only resembles the listed {info.id}"
    return Listed(seller, info, mode, guess)


def _find(seller: str | None, name: str) -> "tuple[Provider, ModelInfo] | None":
    try:
        return snapshot().find_provider_model(name, None, seller, None)
    except LookupError:
        return None


def _is_listed_name(name: str, info: "ModelInfo") -> bool:
    """The data matches by prefixes, so it would take a tuned or new variant for the model whose name it starts with."""

    def plain(text: str) -> str:
        return re.sub(r"[.\s]", "-", SAME_PRICE.sub("", text.lower().rpartition("/")[2]))

    clauses, names = [info.match], {plain(info.id)}
    while clauses:
        fields = vars(clauses.pop())
        clauses += [*fields.get("or_", ()), *fields.get("and_", ())]
        names |= {plain(fields[key]) for key in ("equals", "starts_with", "contains") if key in fields}
        if "regex" in fields and any(re.fullmatch(fields["regex"], text) for text in (name, SAME_PRICE.sub("", name))):
            return True
    return plain(name) in names or (bool(BEDROCK_NAME.match(name)) and plain(name).endswith(tuple(names)))
