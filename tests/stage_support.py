"""Evidence written by hand, and the tables that the stages make of it."""

from functools import partial

from fullcount.analysis.count import count_group, run_tables
from fullcount.analysis.placed import stated_of
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Outcome, Total
from fullcount.read.discover import Study

LISTS = {Agent: "agents", Call: "calls", Total: "totals", Gap: "gaps", Outcome: "outcomes"}
NO_CACHE = {"cache_write_tokens": 0, "cache_read_tokens": 0}


def agent(name, **facts):
    return Agent(agent_id=name, **{"finished": True} | facts)


def call(name, by, prompt=100, output=10, **facts):
    return Call(call_id=name, agent_id=by, model="m", input_tokens=prompt, output_tokens=output, **NO_CACHE, **facts)


def total(of, prompt, output, **facts):
    return Total(agent_id=of, model="m", input_tokens=prompt, output_tokens=output, **NO_CACHE, **facts)


def tables(*records):
    evidence, study = Evidence(writer="table"), Study("s", "")
    for line, record in enumerate(records, 1):
        record.line = line
        getattr(evidence, LISTS[type(record)]).append(record)
    return run_tables(stated_of(evidence, study, "log"), [study], partial(map, count_group))


def runs(*records, columns=("run_id", "tokens")):
    return tables(*records)["runs"].select(columns).rows()
