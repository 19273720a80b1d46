"""Reports and explanations, as tables or JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

import click

from distq.cli.shares import share_table, sharing_text
from distq.cli.text import table
from distq.text import in_a_row, printable, shown_state, some

Fields = dict[str, Any]

_SCORES_SHOWN = 10
_NOUNS = {
    frozenset({"Job"}): "jobs",
    frozenset({"Permit"}): "permits",
    frozenset({"Job", "Permit"}): "tasks",
}
_VALUES_SHOWN = 10


def show(fields: Fields, output: str, as_text: Callable[[Fields], list[str]]) -> None:
    click.echo(json.dumps(fields, indent=2) if output == "json" else "\n\n".join(as_text(fields)))


def workload_table(workloads: Fields) -> str:
    rows = [[key, _state(key, w), _where(w), _why(w)] for key, w in workloads.items()]
    first = "JOB" if (noun := _noun(workloads)) == "jobs" else "WORKLOAD"
    return table([first, "STATE", "POOL" if noun else "CLUSTERS", "REASON"], rows)


def _noun(keys: Collection[str]) -> str | None:
    """What their users call these workloads, if all are tasks."""
    return _NOUNS.get(frozenset(key.partition("/")[0] for key in keys))


def _state(key: str, workload: Fields) -> str:
    return shown_state(key, workload["state"], workload["reason"])


def _counting(fields: Any, noun: str | None) -> Any:
    """Throttles' figures, with that name for their count."""
    if noun and isinstance(fields, list):
        return [_counting(each, noun) for each in fields]
    if not (noun and isinstance(fields, dict)):
        return fields
    renamed = {name: _counting(value, noun) for name, value in fields.items()}
    for amounts in ("used", "threshold"):
        if isinstance(renamed.get(amounts), dict):
            renamed[amounts] = {noun if r == "pods" else r: n for r, n in renamed[amounts].items()}
    return renamed | ({"resource": noun} if renamed.get("resource") == "pods" else {})


def throttle_table(throttles: Fields) -> str:
    rows = [row for key, throttle in throttles.items() for row in _throttle_rows(key, throttle)]
    return table(["THROTTLE", "USED/LIMIT"], rows)


def _throttle_rows(key: str, throttle: Fields) -> Iterator[list[str]]:
    if "values" not in throttle:
        yield [key, throttle.get("pause") or _usage(throttle)]
        for team, own in throttle.get("shares", {}).items():
            waiting = f", {own['waiting']} waiting" if own["waiting"] else ""
            yield [f"  {throttle['shareBy']}={team}", ", ".join(rate_text(own)) + waiting]
        return
    limits = [f"{name} {limit}" for name, limit in throttle["threshold"].items()]
    limits += [f"rate {rate['limit']}" for rate in _rates(throttle)]
    limits += [f"up to {throttle['maxWaiting']:,} waiting"] if "maxWaiting" in throttle else []
    limits += ["in order"] * ("ordered" in throttle)
    each = f"{', '.join(limits) or 'no limit'} for each {throttle['per']}"
    yield [key, "; ".join([each, *windows_text(throttle)])]
    for value, own in islice(throttle["values"].items(), _VALUES_SHOWN):
        waiting = f", {own['waiting']} waiting" if own["waiting"] else ""
        usage = _usage({"threshold": throttle["threshold"]} | own)
        yield [f"  {throttle['per']}={value}", usage + waiting]
    if (more := len(throttle["values"]) - _VALUES_SHOWN) > 0:
        yield [f"  (and {more} more)", ""]


def _rates(throttle: Fields) -> list[Fields]:
    return list(filter(None, [throttle.get("rate"), *throttle.get("rates", ())]))


def rate_text(throttle: Fields) -> list[str]:
    texts = [] if throttle.get("share") is None else [f"a share of {throttle['share']:.0%}"]
    for rate in _rates(throttle):
        notes = [f"a debt of {rate['debt']:.15g}"] if rate.get("debt") else []
        notes += [f"next in {_time(rate['nextInSeconds'])}"] if rate["nextInSeconds"] else []
        text = f"rate {rate.get('admitted', rate.get('used')):.15g} of {rate['limit']}"
        texts.append(f"{text} ({', '.join(notes)})" if notes else text)
    if seconds := throttle.get("backOffSeconds"):
        texts.append(f"backing off for {_time(seconds)}")
    return texts


def windows_text(throttle: Fields) -> list[str]:
    if (windows := throttle.get("windows")) is None:
        return []
    until = f" until {windows['changeAt']}" if windows["changeAt"] else ""
    return [
        f"in the window {windows['open'][0]}{until}" if windows["open"] else f"no window{until}"
    ]


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def moves_text(fields: Fields) -> list[str]:
    rows = []
    for key, move in fields["moves"].items():
        before, after = move["from"], move["to"]
        rows.append([key, _side(before, after), _side(after, before), _why(after) if after else ""])
    moves = table(["WORKLOAD", "FROM", "TO", "REASON"], rows) if rows else "Nothing would move."
    return [moves, *_from_scratch(fields), *_warnings(fields)]


def _differences(title: str, differences: Fields) -> str:
    return table([title, "HOW"], [[key, each["message"]] for key, each in differences.items()])


def _from_scratch(fields: Fields) -> Iterator[str]:
    if differences := fields.get("differencesFromScratch"):
        yield _differences("DIFFERS IF PLACED FROM SCRATCH", differences)
        yield "That moves nothing. The clusters may also have changed since the hub decided."


def _warnings(fields: Fields) -> Iterator[str]:
    return (printable(f"Warning: {warning}.") for warning in fields.get("warnings", ()))


def _side(workload: Fields | None, other: Fields | None) -> str:
    """Only the clusters that differ, and the state if that does."""
    if workload is None:
        return "(absent)"
    theirs = {name: other["replicas"].get(name) for name in other["clusters"]} if other else {}
    own = [
        n for n in workload["clusters"] if (n, workload["replicas"].get(n)) not in theirs.items()
    ]
    where = _where(workload | {"clusters": own}, most=10)
    if other and other["state"] == workload["state"]:
        return where
    return f"{where} ({workload['state']})" if own else f"({workload['state']})"


def report_text(report: Fields) -> list[str]:
    workloads, throttles, parts = report["workloads"], report["throttles"], []
    if workloads:
        parts.append(workload_table(workloads))
    if throttles:
        parts.append(throttle_table(_counting(throttles, _noun(workloads))))
    if shares := report.get("shares"):
        parts.append(share_table(shares))
    if (turns := report.get("turns")) and turns["next"]:
        parts.append(
            printable(f"Next in turn: {', '.join(turns['next'])} ({turns['tenants']} waiting)")
        )
    if unlimited := report.get("unlimited"):
        parts.append("\n".join(map(printable, _unlimited(unlimited))))
    if undecodable := report.get("undecodable"):
        parts.append(table(["SET ASIDE", "WHY"], [list(row) for row in undecodable.items()]))
    if differences := report.get("differences"):
        parts.append(_differences("DIFFERS AT A SWITCH-OVER", differences))
    elif differences is not None:
        nor = "" if report["differencesFromScratch"] else ", nor from scratch"
        parts.append(f"No differences from the hub at a switch-over{nor}.")
    parts += (*_from_scratch(report), *_warnings(report))
    if stale := report.get("stale"):
        rows = [[kind, each["since"] or "-", each["error"]] for kind, each in stale.items()]
        parts.append(table(["STALE", "SINCE", "WHY"], rows))
    return [*parts, count_of_states(workloads)]


def _unlimited(counts: Fields) -> Iterator[str]:
    if counts["count"]:
        yield f"Selected by no throttle or share: {counts['count']:,}"
    for name, title in (
        ("byNamespace", "Of those, missed by a throttle only for their namespace"),
        ("withoutLabel", "Missed by a limit for each value, as they lack its label"),
        ("outsideShares", "In no share, but asking for a share's resource"),
    ):
        if counts[name]:
            each = [f"{n:,} ({key or 'none'})" for key, n in counts[name].items()]
            yield f"{title}: {some(each)}"


def count_of_states(workloads: Fields) -> str:
    states = Counter(_state(key, workload) for key, workload in workloads.items())
    return ", ".join(f"{n} {state}" for state, n in states.most_common()) or "No workloads."


def explanation_text(fields: Fields) -> list[str]:
    tasks = _noun([fields["key"]])
    fields, noun = _counting(fields, tasks), "pool" if tasks else "cluster"
    lines = [f"{fields['key']}: {_state(fields['key'], fields)}", _why(fields)]
    if fields["clusters"]:
        lines.append(f"{'Pool' if tasks else 'Clusters'}: {_where(fields, most=20)}")
    parts = ["\n".join(printable(line) for line in lines if line)]
    if fields["waiting"]:
        parts.append("\n".join(map(printable, _waiting(fields["waiting"], noun))))
    if (not_due := fields.get("notDue")) and not_due["jobs"]:
        rows = [[job["key"] or job["id"], job["status"]] for job in not_due["jobs"]]
        more = not_due["jobCount"] - len(rows)
        parts.append(table(["WAITS FOR", "IN RQ"], rows) + f"\n(and {more:,} more)" * bool(more))
    if reserved := fields.get("reservations"):
        parts.append(_reservations(reserved))
    if fields["sharing"]:
        parts.append("\n".join(map(printable, sharing_text(fields["sharing"]))))
    if fields["filters"]:
        parts.append(_filters(fields))
    if objections := fields.get("objections"):
        parts.append(printable(f"Of the candidates, {in_a_row(objections)}."))
    if fields["prioritizers"] and fields["scores"]:
        parts.append(_scores(fields, noun))
    if throttles := fields["throttles"]:
        rows = [[_named(key, t), t["verdict"], _usage(t)] for key, t in throttles.items()]
        parts.append(table(["THROTTLE", "VERDICT", "USED/LIMIT"], rows))
    return [*parts, *_warnings(fields)]


def _reservations(reserved: Fields) -> str:
    rows = [
        [
            cluster,
            ", ".join(f"{name} {amount}" for name, amount in each["reserved"].items()),
            _time(each["endsInSeconds"]),
            ", ".join(each["holders"]),
        ]
        for cluster, each in islice(reserved.items(), _SCORES_SHOWN)
    ]
    return table(["RESERVED ON", "AMOUNT", "ENDS WITHIN", "MOST RECENTLY FOR"], rows)


def _waiting(waiting: Fields, noun: str) -> Iterator[str]:
    for t in waiting["throttles"]:
        figures = f"{t['used']} used + {t['asked']} asked, limit {t['limit']}"
        if "closed" in t:
            closed = f"{t['closed'].replace('-', ' ')}, and has room in {_time(t['nextInSeconds'])}"
            yield f"Blocked by {_named(t['throttle'], t)}, which is {closed}."
            continue
        yield f"Blocked by {_named(t['throttle'], t)} on {t['resource']}: {figures}."
        if t.get("nextInSeconds"):
            yield f"  Its rate is {t['rate']}, which next has room in {_time(t['nextInSeconds'])}."
        if t["keptFor"]:
            yield f"  Room is being kept for {t['keptFor']}, which has waited long."
        if t["holders"]:
            named = ", ".join(f"{key} ({amount})" for key, amount in t["holders"].items())
            more = t["holderCount"] - len(t["holders"])
            yield f"  It is held by {named}{f' and {more:,} more' * bool(more)}."
    for nominee, clusters in waiting.get("keptOnClusters", {}).items():
        yield f"Room on {some(clusters)} is being kept for {nominee}, which has waited long."
    for name, count in waiting["filters"].items():
        yield f"The filter {name} removed {count} {noun}{'' if count == 1 else 's'}."
    if gang := waiting["gang"]:
        missing = f"; missing: {gang['missing']}" if gang["missing"] else ""
        yield f"Its gang is {gang['key']}. Present: {some(gang['members'], 10)}{missing}."
    if line := waiting["line"]:
        yield f"It is number {line['place']} of {line['length']} in the line for {line['name']}."
        if line.get("ofWholeKind"):
            yield f"That counts all who wait for any {line['name']}, even one that it cannot use."
        if line.get("ignoresTurns"):
            yield "That is by priority and age. `distq serve` shows its place once turns count."
        if line.get("turns"):
            yield f"Its tenant is {line['tenant']}. Next in turn: {', '.join(line['turns'])}."
    if waiting["waitedSeconds"]:
        yield f"It has waited {timedelta(seconds=round(waiting['waitedSeconds']))}."
    if (starts := waiting["startsInSeconds"]) is not None:
        earliest, latest = map(_time, waiting["startsInRange"])
        yield f"It is expected to start in {_time(starts)}, and likely in {earliest} to {latest}."
    elif waiting.get("noForecast"):
        yield f"There is no forecast of its start, as {waiting['noForecast']}."
    yield f"It is tried again when {waiting['wakesOn']}."


def _filters(fields: Fields) -> str:
    before = fields["candidates"]
    rows = [["(candidates)", str(len(before)), "-"]]
    for chain, left in fields["filters"].items():
        rows.append([chain.rpartition(",")[2], str(len(left)), some(sorted({*before} - {*left}))])
        before = left
    return table(["FILTER", "LEFT", "REMOVED"], rows)


def _scores(fields: Fields, noun: str) -> str:
    totals, plugins = fields["scores"], fields["prioritizers"]
    ranked = sorted(totals, key=lambda name: (name not in fields["clusters"], -totals[name], name))
    rows = [
        [name, str(totals[name]), *(str(p["scores"].get(name, "-")) for p in plugins.values())]
        for name in ranked[:_SCORES_SHOWN]
    ]
    weighted = [f"{name} x{plugin['weight']}" for name, plugin in plugins.items()]
    text = table([noun.upper(), "SCORE", *weighted], rows)
    return text + (f"\n(and {len(ranked) - len(rows)} more)" if len(ranked) > len(rows) else "")


def _where(workload: Fields, most: int = 4) -> str:
    replicas = workload["replicas"]
    return some(
        [f"{n}={replicas[n]}" if replicas.get(n) else n for n in workload["clusters"]], most
    )


def _why(workload: Fields) -> str:
    if workload["state"] == "scheduled":
        return str(workload["message"])
    return ": ".join(filter(None, [workload["reason"], workload["message"]]))


def _named(key: str, throttle: Fields) -> str:
    return f"{key} for {throttle['per']}={throttle['value']}" if "value" in throttle else key


def _usage(throttle: Fields) -> str:
    used, limits = throttle["used"], throttle["threshold"]
    figures = [f"{name} {used.get(name, 0)}/{limits[name]}" for name in limits]
    text = ", ".join([*figures, *rate_text(throttle)]) or "no limit"
    return "; ".join([text, *windows_text(throttle)])
