"""Group home-made files by their shape, and describe each group as an entry of the study file."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

from fullcount.formats.described.records import Node, follow
from fullcount.formats.described.rows import NTH, cell
from fullcount.formats.kit.fields import digest, short_digest
from fullcount.formats.kit.usage import api_of
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import flatten
from fullcount.formats.table.propose import candidates, meaning, words
from fullcount.formats.table.summaries import TOTALS
from fullcount.formats.table.usage import ROLE_OF
from fullcount.study import ReadOptions
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.figures import CLAUDE, Figures, add_doubts, outcome_in, sign_of_a_summary, usage_in
from fullcount.tools.init.layout import NUMBERED, STAMP, SUFFIX, Layout, placeholders
from fullcount.tools.init.naming import ARM_WORDS, Factor, Hint, Known, Naming, name_runs
from fullcount.tools.init.shapes import CALLS, Level, number, run_level, unnamed_verdicts

SUITES = {"dataset", "benchmark", "suite", "domain", "split", "repo", "project", "language", "lang"}
RESULTS = re.compile(r"error|status|reason|fail|result|outcome|verdict|pass|exit|time|date|version|path|dir|file|note")
KINDS = ("type", "kind", "event", "record_type", "record")
CALL_IDS = ("request_id", "message_id", "call_id", "call", "call_index", "step", "turn", "turn_index")
PART = re.compile(
    r"(?:call|step|turn|chunk|part|request|message|segment|phase|stage)(?: (?:index|idx|id|no|num|number))?"
)
PROSE = re.compile(r"(?:\S+\s+){4}|.{101}|.*\n|[/~]")


@dataclass
class Document:
    label: str
    records: list[Any]
    is_bare: bool = False  # it maps tasks straight to verdicts

    def __post_init__(self) -> None:
        only = self.records[0] if len(self.records) == 1 and isinstance(self.records[0], dict) else {}
        is_named_so = re.search("result|resolved|grade|verdict", posixpath.basename(self.label))
        if (
            is_named_so
            and len(only) > 3
            and all(type(value) is bool and not meaning(key) for key, value in only.items())
        ):
            self.records, self.is_bare = [{key: {"resolved": value} for key, value in only.items()}], True

    @cached_property
    def level(self) -> Level | None:
        return run_level(self.records[:2000])

    @property
    def place(self) -> tuple[int, str]:
        return self.label.count("/"), posixpath.splitext(self.label.removesuffix(".gz"))[1]

    @property
    def names(self) -> set[str]:
        """Its name with its numbers and ids left out, in any folder and in its own."""
        name = re.sub(rf"{STAMP}|\d+", "#", posixpath.basename(self.label))
        return {name if re.search("[a-z]{3}.*[.]", name) else f"{posixpath.dirname(self.label)}/{name}"}


def families(documents: list[Document]) -> list["Family"]:
    """Files at one depth with the same fields. A file with no figures joins those that are named like it."""
    groups: list[tuple[Document, Level, set[str], list[Document]]] = []
    for document in sorted(documents, key=lambda item: -len(item.level.fields) if item.level else 0):
        level = document.level
        for first, model, names, members in groups:
            if first.place != document.place:
                continue
            is_named_alike = not names.isdisjoint(document.names)
            if level is None or level.depth != model.depth:
                fits = is_named_alike and (level is None or (len(members) > 1 and level.depth < model.depth))
            else:
                shared = len(level.fields.keys() & model.fields.keys())
                counts = ({name for name in other.fields if "tokens" in words(name)} for other in (level, model))
                is_alike = 2 * shared > len(model.fields) and set.issubset(*counts)
                fits = is_alike or (is_named_alike and 2 * shared >= len(level.fields))
            if fits:
                members.append(document)
                names |= document.names
                break
        else:
            if level:
                groups.append((document, level, document.names, [document]))
    found = []
    for *_, members in groups:
        members.sort(key=lambda item: item.label)
        if level := run_level([record for member in members for record in member.records]):
            sides = _sides(level)
            if sides and "arm" in level.meanings and all(map(CLAUDE.search, sides)):  # the models that an arm used
                found.append(Family(members, level, sides))
            else:
                found += [Family(members, level, [side]) for side in sides] or [Family(members, level)]
    return [family for family in found if family.rows and (family.has_usage or family.has_grades)]


def listings(documents: list[Document]) -> list["Family"]:
    """Tables that name runs and give no figures."""
    several = (document for document in documents if document.level is None)
    levels = ((document, run_level(document.records[:2000], ["instance"])) for document in several)
    return [Family([document], level) for document, level in levels if level and len(level.items) > 1]


def _sides(level: Level) -> list[str]:
    """The arms of a wide table, which has columns such as baseline_tokens and ours_tokens."""
    found = defaultdict(list)
    for name in level.fields:
        for side, rest in (name.split("_", 1), name.rsplit("_", 1)[::-1]) if "_" in name and "." not in name else ():
            is_kind = side in ("input", "output", "total", "cached", "prompt", "completion", "delta", "saved", "diff")
            if (meaning(rest) or ("",))[0] in ("output_tokens", "tokens", "cost_usd") and not is_kind:
                found[rest].append(side)
    has_tokens = not level.meanings.isdisjoint(columns.COUNTS)
    sides = max((own for rest, own in found.items() if "token" in rest or not has_tokens), key=len, default=[])
    sides = sides or [name for name in unnamed_verdicts(level.fields) if "." not in name and not has_tokens]
    return sides if len(sides) > 1 and Factor(sides).reads_like(ARM_WORDS) else []


class Family:
    def __init__(self, documents: list[Document], level: Level, sides: Sequence[str] = ()) -> None:
        self.level, self.side = level, sides[0] if len(sides) == 1 else None
        self.chain = [other for other in _chain(level) if other.above]
        self.where: dict[str, list[str]] = {}
        self.way = ".".join(level.way)
        self.copies: list[str] = []
        self.documents, self.rows = documents, self._rows(documents)
        self.kind = self._keep_one_kind()
        self._drop_copies()
        self._drop_nameless()
        self.fields = _columns([flatten(node.value or {}) for _, node in self.rows])
        self.written = {"resolved": "value"} if documents[0].is_bare else {}
        if sides:
            self._take_sides(sides)
        self.usage, self.calls = usage_in(self.fields), dict[str, Any]()
        self.starts = self._starts_of_runs()
        self.are_calls = bool(self.starts) or self._are_calls()
        self._look_below()
        self.outcome = outcome_in(self.fields, is_a_log=bool(self.calls) and not candidates(self.fields, "arm"))
        if self.are_calls:
            self.outcome.columns = {k: name for k, name in self.outcome.columns.items() if k == "resolved"}
        self.summary = None if self.calls else self._sign_of_a_summary()
        if self.summary:
            self.usage.doubt(f"Going by {self.summary}, each row sums up several runs. Does it?")
        elif len(sides) > 1:
            self.usage.doubt(f"The counts of {', '.join(sides)} are added. Did no other model spend?")
        elif self.has_tokens:
            tops = {id(node.outer[0]): node.outer[0] for _, node in self.rows if self.way}
            around = _columns([flatten(top) for top in tops.values() if isinstance(top, dict)])
            add_doubts(self.usage, {k: v for k, v in around.items() if type(v[0]) in (str, bool)} | self.fields)

    @property
    def labels(self) -> list[str]:
        return [document.label for document in self.documents]

    @property
    def has_usage(self) -> bool:
        return bool(self.usage.columns or self.calls)

    @property
    def has_tokens(self) -> bool:
        return bool(self.usage.columns.keys() - {"cost_usd"} or self.calls)

    @property
    def has_grades(self) -> bool:
        return bool(self.outcome.columns.keys() & {"resolved", "score"})

    @property
    def is_one_run_a_file(self) -> bool:
        return len(self.rows) <= len(self.documents) or (self.are_calls and not candidates(self.fields, "instance"))

    @cached_property
    def spend(self) -> set[float]:
        """Figures by which to recognise the same runs in another file."""
        if self.are_calls:
            sums: Counter[str] = Counter()
            for name in candidates(self.fields, "output_tokens")[:1]:
                for (label, _), value in zip(self.rows, self.fields[name], strict=True):
                    sums[label] += int(number(value) or 0)
            return set(filter(None, sums.values()))
        names = [self.usage.columns.get(ours) for ours in ("output_tokens", "tokens", "cost_usd")]
        names = [self.written.get(name, name) for name in names if name]
        values = (cell(node, name, "tokens")[0] for name in filter(None, names) for _, node in self.rows)
        return {round(value, 4) for value in map(number, values) if value}

    def points_to(self, other: "Family") -> bool:
        """Whether its rows hold the ids or the paths of most of the other's files, as those of their traces."""
        names = [SUFFIX.sub("", posixpath.basename(label)) for label in other.labels]
        for values in self.fields.values():
            own = {SUFFIX.sub("", posixpath.basename(value)) for value in values if isinstance(value, str)}
            if len(own) == len(self.rows) and 2 * len(own.intersection(names)) > len(names):
                return True
        return False

    def _rows(self, documents: list[Document]) -> list[tuple[str, Node]]:
        wanted = {str(level.depth): set(level.keys) for level in self.chain if level.is_mixed}
        return [
            (document.label, node)
            for document in documents
            for record in document.records
            for node in follow(record, self.way)
            if len(node.keys) == len(self.chain) and all(node.keys.get(key) in keys for key, keys in wanted.items())
            if isinstance(node.value, dict) or (node.value is None and self.way)
        ]

    def _keep_one_kind(self) -> str | None:
        """Where a field such as `type` says what each line is, only one kind of line is a run."""
        for name in KINDS:
            by_kind = defaultdict(list)
            for row in self.rows:
                by_kind[str((row[1].value or {}).get(name))].append(row)
            if not 1 < len(by_kind) < 20:
                continue
            meanings = {
                kind: {found[0] for _, node in rows for key in flatten(node.value or {}) if (found := meaning(key))}
                for kind, rows in by_kind.items()
            }
            merits = {
                kind: (bool(own & set(columns.SPEND)), "instance" in own, "resolved" in own)
                for kind, own in meanings.items()
            }
            best = max(merits.values())
            kept = sorted(kind for kind, merit in merits.items() if merit == best)
            if len({frozenset(meanings[kind]) for kind in kept}) > 1:
                kept = [max(kept, key=lambda kind: len(by_kind[kind]))]
            if len(kept) < len(by_kind):
                self.where[name] = kept
                self.rows = [row for row in self.rows if str((row[1].value or {}).get(name)) in kept]
                return kept[0]
        return None

    def _drop_copies(self) -> None:
        """A file such as latest.json, all of whose rows another file has too. Bare verdicts can agree by chance."""
        if not self.level.meanings & {*columns.SPEND, "wall_s"} and not self.level.spent_below:
            return
        held = defaultdict(set)
        for label, node in self.rows:
            held[label].add(digest(str(node.value), str(node.outer[:-1]) if not node.value else ""))
        seen: set[str] = set()
        listed: set[str] = set()  # in a file of several rows
        for label in sorted(held, key=lambda label: (-len(held[label]), "latest" in label)):
            is_beside = held[label] <= listed or re.search(r"latest|copy|backup|\(\d\)", label)
            if is_beside and held[label] <= seen:
                self.copies.append(label)
            seen |= held[label]
            listed |= held[label] if len(held[label]) > 1 else set()
        self.documents = [document for document in self.documents if document.label not in self.copies]
        self.rows = [row for row in self.rows if row[0] not in self.copies]

    def _drop_nameless(self) -> None:
        """A line of totals or of settings among the runs is none. The table reader judges it again."""
        flat = [flatten(node.value or {}) for _, node in self.rows]
        for name in candidates(_columns(flat), "instance")[:1] if len(self.rows) > len(self.documents) else ():
            are_named = [cells.keyword(row.get(name)) not in (None, *TOTALS, "average", "mean") for row in flat]
            if 3 * sum(are_named) >= 2 * len(flat) and not self.level.keys:
                self.rows = list(compress(self.rows, are_named))

    def _take_sides(self, sides: Sequence[str]) -> None:
        """Their columns go by their names without the side's. Those of several sides are added."""
        either = "|".join(map(re.escape, sides))
        own = re.compile(rf"^(?:{either})(?:_|$)|_(?:{either})$")
        terms = defaultdict(list)
        for name in filter(own.search, self.fields):
            terms[own.sub("", name) or "resolved"].append(name)
        self.written = {name: " + ".join(names) for name, names in terms.items()}
        rest = [name for name in self.fields if not own.search(name)]
        fields = {name: self.fields[name] for name in (candidates(rest, "instance") if self.side else rest)}
        for name, names in terms.items():
            rows = zip(*map(self.fields.__getitem__, names), strict=True)
            fields[name] = [row[0] if self.side else int(sum(number(value) or 0 for value in row)) for row in rows]
        self.fields = fields

    def _starts_of_runs(self) -> list[int]:
        """Where rows count the turns or chunks of one run after another: the first row of each run."""
        names = [name for ours in ("arm", "instance") for name in candidates(self.fields, ours)[:1]]
        for name, values in self.fields.items() if self.usage.columns.keys() & set(columns.COUNTS) else ():
            numbers = list(map(number, values)) if PART.fullmatch(" ".join(words(name))) else [None]
            if None not in numbers and numbers[0] in (0, 1) and len(set(numbers)) > 1:
                starts = [at for at, own in enumerate(numbers) if own == numbers[0]]
                is_counted = all(own in (numbers[0], (last or 0) + 1) for last, own in pairwise(numbers))
                if names and is_counted and all(_is_of_the_run(self.fields[other], starts) for other in names):
                    return starts
        return []

    def _sign_of_a_summary(self) -> str | None:
        names = (factor.values for factor in self.field_factors() if factor.hint not in ("number", "attempt"))
        places = [(label, *(node.keys[str(own.depth)] for own in self.chain if own.keys)) for label, node in self.rows]
        is_numbered = any(re.search(rf"(?<![a-z]){NUMBERED}\d{{1,3}}(?!\d)", "/".join(place)) for place in places)
        are_distinct = not is_numbered and len(set(zip(places, *names, strict=True))) == len(places)
        return sign_of_a_summary(self.fields, are_distinct) if self.has_usage else None

    def _are_calls(self) -> bool:
        if self.way or not self.usage.columns.keys() & set(columns.COUNTS) or len(self.rows) == len(self.documents):
            return False
        named = (self.kind or "", posixpath.basename(self.labels[0]).partition(".")[0])
        is_named_so = any(f"{word.removesuffix('s')}s" in CALLS.split() for name in named for word in words(name))
        is_numbered = any(
            2 * self.fields.get(name, [None]).count(None) < len(self.fields.get(name, ())) for name in CALL_IDS
        )
        has_no_names = self.level.meanings.isdisjoint(("instance", "attempt", "resolved", "score", "arm"))
        return is_numbered or (has_no_names and len(self.documents) > 1) or (is_named_so and has_no_names)

    def _look_below(self) -> None:
        """Usage in a run's parts or calls stands in for the run's own, unless that says more."""
        if self.are_calls:
            self._take_calls(".", self.usage, self.fields)
            self.usage.columns = {}
            return
        options = []
        for level in self.level.spent_below:
            way = ".".join((*level.way[len(self.level.way) : -1], "*"))
            items = [found.value for _, node in self.rows for found in follow(node.value, way)]
            fields = _columns([flatten(item) for item in items if isinstance(item, dict)])
            if {"judge", "grader"}.isdisjoint(words(way)):
                options.append((level, way, usage_in(fields), fields))
        if not options:
            return
        level, way, below, fields = max(options, key=lambda o: (o[0].name == ("model", "usage"), len(o[2].columns)))
        ours = next((name for name in ("output_tokens", "tokens") if name in below.columns), None)
        if ours is None:
            return
        summed = {
            name: " + ".join(f"{way}.{term}" for term in theirs.split(" + ")) for name, theirs in below.columns.items()
        }
        added, own = (self._values(names.get(ours, ""), ours) for names in (summed, self.usage.columns))
        has_own = bool(self.usage.columns.keys() & {"input_tokens", "output_tokens", "tokens"})
        if level.kind == "calls" and (not has_own or (sum(added) == sum(own) and below.keys == self.usage.keys)):
            self._take_calls(way, below, fields)
            self.usage.keys, self.usage.questions = below.keys, below.questions
            if not has_own:
                self.usage.columns = {}
        elif level.kind == "parts" and not has_own:
            below.columns = {k: name for k, name in self.usage.columns.items() if k == "cost_usd"} | summed
            self.usage = below
        elif level.kind == "parts":
            below.questions.append(f"The counts at the top are below the sum of {way}, so that sum is read.")
            self._take_if_fuller(replace(below, columns=summed))

    def _take_if_fuller(self, parts: Figures) -> None:
        own = self.usage
        sizes = list(zip(self._sizes(parts), self._sizes(own), strict=True))
        if sum(added - top for added, top in sizes if added) <= 0:
            return
        if any(top and not added for added, top in sizes):  # as when only one arm ran Claude Code
            means_the_same = own.keys.get("input_holds_cache") in (None, parts.keys.get("input_holds_cache"))
            if not (means_the_same and {"input_tokens", "output_tokens"} <= own.columns.keys() & parts.columns.keys()):
                own.doubt(f"Some rows count more in {parts.columns.get('output_tokens', 'their parts')}. Do they?")
                return
            parts.columns |= {k: f"{name} or {own.columns[k]}" for k, name in parts.columns.items() if k in own.columns}
        self.usage = parts

    def _values(self, name: str, ours: str) -> list[float]:
        return [(name and number(cell(node, name, ours)[0])) or 0 for _, node in self.rows]

    def _sizes(self, usage: Figures) -> list[float]:
        """Each row's tokens, as these columns give them."""
        kinds = ("input_tokens", "output_tokens") if usage.keys.get("input_holds_cache") is True else columns.KINDS
        counts = (self._values(usage.columns.get(ours, ""), ours) for ours in ("tokens", *kinds))
        return [max(total, sum(own)) for total, *own in zip(*counts, strict=True)]

    def _take_calls(self, way: str, found: Figures, fields: dict[str, list[Any]]) -> None:
        """A provider's own usage object needs no description."""
        holder = next(name for ours, name in found.columns.items() if ours in columns.COUNTS).rpartition(".")[0]
        within = {
            name.removeprefix(holder).lstrip(".").partition(".")[0]: 0 for name in fields if name.startswith(holder)
        }
        is_plain = "cache_read_tokens" not in found.columns or found.keys.get("input_holds_cache") is False
        is_own = (api_of(within) == "anthropic" and is_plain) or (api_of(within) and "details" in " ".join(within))
        if is_own and holder.rpartition(".")[2] in ("usage", "usageMetadata", "usage_metadata"):
            found.keys.pop("input_holds_cache", None)
            found.questions.clear()
            self.calls = {"calls": ".".join(filter(None, (way.strip("."), holder.rpartition(".")[0]))) or "."}
        else:
            model = dict(zip(["model"], candidates(fields, "model"), strict=False))
            self.calls = {"calls": way, "call_columns": found.columns | model}

    def field_factors(self) -> list[Factor]:
        """The fields of the rows and of the objects around them that could name a run."""
        factors = []
        for up, level in enumerate(_chain(self.level)[::-1]):
            fields = self.fields
            if up:
                around = [node.outer[-1 - up] for _, node in self.rows]
                plain = {id(item): _plain_fields(item, level) for item in {id(item): item for item in around}.values()}
                fields = _columns([plain[id(item)] for item in around])
            for name, values in fields.items():
                if factor := as_factor(name, values, "../" * up, _hint_of(level)):
                    factors.append(factor)
        return factors

    def describe(self, known: Known) -> tuple[Entry, Naming]:
        rows = [self.rows[at] for at in self.starts] or self.rows
        layout = Layout([label.split("/") for label, _ in rows], known)
        keys = {}
        for level in self.chain:
            values = [node.keys[str(level.depth)] for _, node in rows]
            is_numbered = all(re.fullmatch(r"(?:run|rep|trial|attempt|seed|r)[-_ ]?\d+", value) for value in values)
            hint: Hint | None = "position" if not level.keys else "attempt" if is_numbered else _hint_of(level)
            keys[level.depth] = Factor(values, hint=hint, rank=40)
        roles = self.fields.get("role", [None])
        has_roles = any(cells.keyword(role) in ROLE_OF for role in roles) and not self.calls
        parts = (self.are_calls or has_roles) and not self.starts
        fields = self.field_factors()
        if self.starts:
            fields = [f for f in fields if _is_of_the_run(f.values, self.starts)]
            fields = [replace(f, values=[f.values[at] for at in self.starts]) for f in fields]
        for factor in fields:
            if factor.hint in ("arm", "model"):
                factor.explain(layout.factors)
        places = [key for key in keys.values() if not (self.are_calls and key.hint == "position")]
        factors = [*layout.factors, *places, *fields]
        if self.side:
            factors.append(Factor([self.side] * len(rows), self.side, "arm", -1))
        if parts:  # a model or an agent may change within a run
            factors = [f for f in factors if f.hint != "model" and not (has_roles and f.template.startswith("{agent"))]
            factors = [f for f in factors if f.hint != "id" or len(f.distinct) < len(self.rows)]
            factors = [f for f in factors if f.hint not in (None, "number") or not f.template or f.share(known.arms)]
        naming = name_runs(len(rows), factors, known)
        for factor in fields if self.summary or self.starts else ():  # {nth} cannot tell these apart
            if factor.is_complete and factor.hint != "number" and naming.is_split_by(factor):
                (naming.arm if self.summary else naming.attempt).append(factor)
        questions = [
            f"{factor.template[1:-1]} is read as naming the {name}, going by its values alone. Does it?"
            for name, used in {"arm": naming.arm, "instance": naming.instance, "attempt": naming.attempt}.items()
            for factor in used
            if factor.is_guess
        ]
        if self.side and factors[-1] not in naming.arm:
            naming.arm.insert(0, factors[-1])
        distinct = len({(run, str(row[1].value)) for run, row in zip(naming.runs(), rows, strict=True)})
        is_pasted_twice = naming.attempt and self.has_usage and distinct == len(naming.groups())
        is_merged = bool(self.starts) and len(naming.groups()) < naming.size
        if is_merged:
            questions.append("Some runs have the same names, and are added. Which field tells them apart?")
        elif not parts and len(naming.groups()) < naming.size and not is_pasted_twice:
            seen: Counter[object] = Counter()
            numbers = [str(seen.update([run]) or seen[run]) for run in naming.runs()]
            naming.attempt.append(Factor(numbers, NTH))
            questions.append("Several records name the same run, and each is read as an attempt. Are they repeats?")
        given, templates = placeholders(naming)
        if not naming.instance:
            templates["instance"] = next(iter(known.instances)) if len(known.instances) == 1 else "task"
            questions.append("Nothing names a task, so all runs are read as attempts at one.")
        steps = {
            level.depth: given.get(keys[level.depth], f"{{key{level.depth}}}" if level.is_mixed else "*")
            for level in self.chain
        }
        where = self.where | {steps[level.depth][1:-1]: level.keys for level in self.chain if level.is_mixed}
        way = re.sub(r"\{(\d+)}", lambda found: steps[int(found[1])], self.way)
        entry = self.entry(layout.pattern(given), templates, {"rows": way, "where": where}, has_roles)
        entry.comments += questions
        entry.keys |= {"estimated": True} if is_merged else {}
        return entry, naming

    def entry(
        self, path: str, names: dict[str, str], ways: dict[str, Any] | None = None, has_roles: bool = False
    ) -> Entry:
        if ways is None:
            ways = {"rows": re.sub(r"\{\d+}", "*", self.way), "where": self.where}
        stated = self.usage.columns | self.outcome.columns
        if self.has_usage and not self.are_calls:
            models = [
                name for name in candidates(self.fields, "model") if any(isinstance(v, str) for v in self.fields[name])
            ]
            stated |= dict(zip(["model"], models, strict=False))
        for name, template in list(names.items()):  # a plain column is easier to read than a template
            if template[1:-1] in self.fields and template[0] == "{":
                stated[name] = names.pop(name)[1:-1]
        if has_roles:
            stated["role"] = "role"
        given = {*stated, *names, *re.findall(r"\{(\w+)}", path + ways["rows"])}
        harmless = {
            "timestamp",
            "provider",
            "agent_id",
            "workers_spawned",
            "unlogged",
            "caveat",
            "wait_s",
            "may_hold_cache",
        }
        header = list(self.fields)
        for ours, position in columns.match(header, ReadOptions()).items():
            is_free = header[position] not in stated.values() and not (
                self.are_calls and ours not in columns.RESULTS + columns.RUN
            )
            if is_free and ours not in given | harmless | {"basis", "cache_write_1h_tokens"}:
                stated[ours] = ""
        stated = {ours: self.written.get(name, name) for ours, name in stated.items()}
        stated = dict(sorted(stated.items(), key=lambda item: item[0] not in columns.RUN))
        keys = names | ways | {"columns": stated} | self.calls | self.usage.keys | self.outcome.keys
        if "tokens" not in self.usage.columns:
            keys.pop("basis", None)
        section = "usage" if not self.outcome.columns else "runs" if self.has_usage else "outcomes"
        kept = {key: value for key, value in keys.items() if value or value is False}
        return Entry(section, path, kept, [*self.usage.questions, *self.outcome.questions], self.labels)


def as_factor(name: str, values: list[Any], prefix: str = "", container: Hint | None = None) -> Factor | None:
    """`container` is what the list that holds the field is a list of: `tasks[].id` names an instance."""
    found, own = meaning(name), words(name.rpartition(".")[2])
    hint: Any = found and found[0]
    if hint is None and name.casefold() in ("id", "name", "label", "key", "slug", "title"):
        hint = container if container in ("arm", "instance", "model") else "id"
    elif hint is None and own and own[0] in SUITES:
        hint = "suite"
    if hint not in (None, "arm", "instance", "attempt", "model", "suite", "id") or "{" in name or "}" in name:
        return None
    if hint is None and (RESULTS.search(name.casefold()) or unnamed_verdicts({name: values})):
        return None
    if any(isinstance(value, dict | list) or (hint and isinstance(value, float) and value % 1) for value in values):
        return None
    labels = list(map(cells.label, values))
    distinct = set(filter(None, labels))
    if not distinct:
        return None
    rank = (found[1] if found else 30 + name.count(".") / 4) + prefix.count("../") / 10
    if hint is None and all(number(label) is not None for label in distinct):
        is_setting = 1 < len(distinct) <= len(values) / 2
        return Factor(labels, f"{{{prefix}{name}}}", "number", rank + 0.2, is_guess=True) if is_setting else None
    if any(map(PROSE.match, distinct)) or (
        own[-1:] in (("prompt",), ("question",), ("query",)) and " " in max(distinct)
    ):
        if hint != "instance":
            return None
        return Factor(
            [None if value is None else short_digest(value) for value in values],
            f"{{#{prefix}{name}}}",
            hint,
            rank + 30,
        )
    if hint is None and distinct == {"True", "False"} and not prefix:
        return Factor([f"{name}={label}" if label else None for label in labels], f"{name}={{{name}}}", None, rank)
    factor = Factor(labels, f"{{{prefix}{name}}}", hint, rank, is_guess=hint is None)
    if hint in ("instance", "id") and own[0] in ("scenario", "name", "label", "id") and factor.reads_like(ARM_WORDS):
        factor.hint, factor.is_guess = "arm", True
    return factor


def _is_of_the_run(values: Sequence[Any], starts: list[int]) -> bool:
    return all(value == values[a] for a, b in pairwise([*starts, len(values)]) for value in values[a:b])


def _hint_of(level: Level) -> Hint | None:
    found = (meaning(word.removesuffix("s")) or meaning(word) for word in level.name)
    hint: Any = next((own[0] for own in found if own and own[0] in ("arm", "instance", "model")), None)
    return hint  # type: ignore[no-any-return]


def _plain_fields(item: Any, level: Level) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {}
    return {name: next(follow(item, name)).value for name in level.fields if "*" not in name and "{" not in name}


def _chain(level: Level) -> list[Level]:
    return [*_chain(level.above), level] if level.above else [level]


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Fields that hardly any row has, such as the keys of a map, are left out."""
    counts = Counter(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name, count in counts.items() if 50 * count >= len(rows)}
