"""Who sold a call, as far as its ids and the client's name for its model show."""

import re

from fullcount.formats.evidence import Call, Usage

BY_MESSAGE_ID = {"msg_bdrk_": "bedrock", "msg_vrtx_": "vertex", "gen-": "openrouter"}
DIRECT = "firstParty", "anthropic"
CUSTOM_ENDPOINT = "customEndpoint"
GATEWAY = "gateway"
BEDROCK_NAME = re.compile(r"(?:[\w-]+\.)?anthropic\.claude-")
VERTEX_REGION = "any surcharge for a Vertex region, which the log does not name"
NO_REGION = frozenset((None, "", "not_available", "global"))


def set_seller(usage: Usage, seller: str | None) -> None:
    """`seller` is the client's name for it."""
    if seller and seller not in DIRECT:
        usage.provider = "bedrock" if seller == "mantle" else seller
        if seller == "vertex":
            usage.modifier = usage.modifier or VERTEX_REGION


def name_seller(call: Call, message_id: str, request: str | None, route: str | None) -> None:
    """`route` is where the client says that it sent its requests. A proxy that keeps Anthropic's ids sells nothing."""
    seller = next((name for prefix, name in BY_MESSAGE_ID.items() if message_id.startswith(prefix)), None)
    if seller is None and route != CUSTOM_ENDPOINT:
        seller = route
    relayed = message_id.startswith("msg_") and (request or route != CUSTOM_ENDPOINT)
    if seller in (None, *DIRECT) and not relayed and (call.model or "").startswith("claude"):
        seller = GATEWAY
    set_seller(call, seller)


def profile(requested: str | None) -> str | None:
    """The Bedrock model or inference profile in the client's name for a model. It sets the price."""
    name = (requested or "").rpartition("/")[2].removesuffix("[1m]")  # the rest of an ARN names the account
    return name if BEDROCK_NAME.match(name) else None


def name_profile(call: Call, requested: str | None) -> None:
    """Bedrock's response names the bare model."""
    if (name := profile(requested)) and call.model and call.model in name:
        call.model = name
