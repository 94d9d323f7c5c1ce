"""Made-up spans in OTLP JSON."""

CLIENT = {"name": "opentelemetry.instrumentation.openai_v2"}
ANTHROPIC = {"name": "com.anthropic.sdk.python"}


def attributes(values):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def span(span_id, parent=None, values=None, trace="t", during=(0, 1), **rest):
    start, end = (str((1798873469 + second) * 10**9) for second in during)
    times = {"startTimeUnixNano": start, "endTimeUnixNano": end}
    fields = {"traceId": trace, "spanId": span_id, "parentSpanId": parent, "attributes": attributes(values or {})}
    return fields | times | rest


def usage(prompt, output):
    return {"gen_ai.usage.input_tokens": prompt, "gen_ai.usage.output_tokens": output}


def chat(span_id, parent, prompt=None, output=None, values=None, **rest):
    counts = usage(prompt, output) if prompt else {}
    return span(span_id, parent, {"gen_ai.operation.name": "chat", **counts, **(values or {})}, **rest)


def agent(span_id, parent=None, values=None):
    return span(
        span_id, parent, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": span_id, **(values or {})}
    )


def batch(*spans, scope=None, resource=None):
    scoped = {"scope": scope or CLIENT, "spans": spans}
    return {"resourceSpans": [{"resource": {"attributes": attributes(resource or {})}, "scopeSpans": [scoped]}]}
