import sys
from unittest import mock

import pytest

import distq
from distq.model.quantity import canonical, parse_quantity
from distq.profiles.ocm.cel.evaluator import Evaluator
from tests.builders import add_on_score, managed_cluster, ocm_hub, placement, placement_decision


def selecting(expression, name="p"):
    selector = {"celSelector": {"celExpressions": [expression]}}
    return placement(name, predicates=[{"requiredClusterSelector": selector}])


def explained(expression, *others):
    objects = [*ocm_hub(managed_cluster("x", cpu="8000m")), selecting(expression), *others]
    return distq.explain(objects, "Placement/p").to_dict()


@pytest.mark.parametrize(
    "truth",
    [
        'managedCluster.status.allocatable.cpu == "8" && !has(managedCluster.spec.taints)',
        "[1, 2, 2].isSorted() && [1, 2].sum() == 3 && [1, 2, 2].lastIndexOf(2) == 2",
        '["a", "b"].indexOf("c") == -1 && "abc".indexOf("c") == 2',
        '"a1b22".find("[0-9]+") == "1" && "a1b22".findAll("[0-9]+") == ["1", "22"]',
        'quantity("1k") == quantity("1000") && quantity("500m").add(1).asApproximateFloat() == 1.5',
        'quantity("2Ki").asInteger() == 2048 && !isQuantity("2KB") && sign(quantity("-1")) == -1',
        'semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10")) && !isSemver("1.0.0-01")',
        'semver("1.0.0").isGreaterThan(semver("1.0.0-rc.1"))',
        'url("https://a.example:8/x y?k=1").getHost() == "a.example:8" && !isURL("../x")',
        'url("/x y?k=1").getEscapedPath() == "/x%20y" && url("/?k=1").getQuery()["k"] == ["1"]',
        'ip("::1").isLoopback() && ip("10.0.0.1").isGlobalUnicast() && !ip.isCanonical("::0:1")',
        'cidr("10.0.0.1/8").containsIP("10.9.9.9")',
        'cidr("10.0.0.1/8").masked() == cidr("10.0.0.0/8")',
        '!cidr("10.0.0.0/8").containsCIDR("::/0") && !isCIDR("10.0.0.0")',
        'string(ip("::0:1")) == "::1" && string(cidr("10.0.0.1/8").masked()) == "10.0.0.0/8"',
        "format.dns1123Label().validate(managedCluster.metadata.name) == optional.none()",
        'format.named("uuid").value().validate("f(" + r")").value().size() == 1 // .named(\n',
        '!format.named("x").hasValue() && !format.dns1035LabelPrefix().validate("a-").hasValue()',
        '["2021-02-30", "21-01-01"].all(d, format.date().validate(d).hasValue())',
        '!format.datetime().validate("2021-01-01T00:00:00Z").hasValue()',
        '!format.byte().validate("aGk=").hasValue() && format.uri().validate("a b").hasValue()',
    ],
)
def test_kubernetes_functions(truth):
    assert (explained(truth)["clusters"], explained(f"!({truth})")["state"]) == (
        ["x"],
        "unschedulable",
    )


@pytest.mark.parametrize(
    "pair", ["8000m 8", "0.5 500m", "1024Mi 1Gi", "1.5Gi 1536Mi", "1000 1k", "1e3 1e3", "0Gi 0"]
)
def test_quantities_read_as_the_api_server_writes_them(pair):
    assert canonical(parse_quantity(pair.split()[0])) == pair.split()[1]


def test_an_expression_over_its_budget_does_not_match():
    hundred = str(list(range(100)))
    assert explained(f"{hundred}.all(a, a >= 0)")["clusters"] == ["x"]
    assert (
        explained(f"{hundred}.all(a, {hundred}.all(b, {hundred}.all(c, c >= 0)))")["clusters"] == []
    )


TEN = str(list(range(10)))


@pytest.mark.parametrize(
    "expression",
    [
        "'a'" + ".replace('a', 'aaaaaaaaaa')" * 9 + " != ''",
        "'a'" + ".replace('', 'aaaaaaaaaa')" * 9 + " != ''",
        "['ab']" + ".map(s, s + s)" * 28 + "[0].size() > 0",
        "[[1]]" + ".map(s, s + s)" * 28 + "[0].size() > 0",
        "[1]" + ".map(s, [s, s, s])" * 20 + ".all(s, s == s)",
        "['ab']" + ".map(s, s.split('').join(s))" * 6 + ".size() > 0",
        "['ab']" + ".map(s, '%s%s%s'.format([s, s, s]))" * 20 + ".size() > 0",
        "optional.of('ab')" + ".optMap(s, s + s + s + s + s + s + s + s)" * 10 + ".hasValue()",
        f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, !'x'.matches(r'\\pL{{400}}'))))",
        f"{TEN}.all(a, {TEN}.all(b, 'a'" + ".replace('a', 'aaaaaaaaaa')" * 6 + " != ''))",
    ],
)
def test_an_expression_that_could_cost_too_much_is_refused_unrun(expression):
    with mock.patch.object(Evaluator, "holds", side_effect=AssertionError):
        result = explained(expression)
    assert (result["state"], "could cost more" in result["message"]) == ("misconfigured", True)


def test_the_cost_depends_on_what_is_read_of_each_cluster(caplog):
    labels = {f"label-{n}": "value" for n in range(40)}
    claims = [{"name": f"claim-{n}", "value": '{"zones": ["a", "b"]}'} for n in range(40)]
    usual = managed_cluster("usual", labels=labels, annotations={"large": "x" * 200_000})
    usual["status"] = {"clusterClaims": claims}
    huge = managed_cluster("huge", labels=labels)
    huge["status"] = {"clusterClaims": [{"name": "c", "value": f'"{"x" * 200_000}"'}]}
    expression = (
        "managedCluster.metadata.labels.all(k, managedCluster.status.clusterClaims.all(c,"
        " k != c.name && c.value.parseJSON().zones.exists(z, z.matches('^[a-z]{1,9}$'))))"
    )
    result = distq.explain([*ocm_hub(usual, huge), selecting(expression)], "Placement/p").to_dict()
    assert result["clusters"] == ["usual"]
    assert "ManagedCluster/huge is left out" in caplog.text


def test_the_cost_for_all_clusters_together_is_limited_too():
    expression = "'a'" + ".replace('a', 'aaaaaaaaaa')" * 7 + " != ''"
    objects = [*ocm_hub(*(f"c{n}" for n in range(200))), selecting(expression)]
    assert "for all its clusters" in distq.explain(objects, "Placement/p").to_dict()["message"]


def test_results_are_kept_until_the_cluster_or_its_scores_change(scheduler):
    expression = 'managedCluster.scores("r").all(s, s.value > 0)'
    scheduler.requeuer._informer = scheduler.worker._informer
    with mock.patch.object(Evaluator, "holds", autospec=True, side_effect=Evaluator.holds) as holds:
        scheduler.apply(
            *ocm_hub("x", "y"), add_on_score("x", 1), *(selecting(expression, n) for n in "abc")
        )
        assert (scheduler["c"]["clusters"], holds.call_count) == (["x"], 2)
        scheduler.apply(add_on_score("y", 1))
        assert (scheduler["c"]["clusters"], holds.call_count) == (["x", "y"], 3)


def test_without_the_extra_the_message_says_what_to_install_and_nothing_moves(monkeypatch):
    monkeypatch.setitem(sys.modules, "distq.profiles.ocm.cel.evaluator", None)
    result = explained("false", placement_decision("p", "x"))
    assert (result["state"], result["clusters"]) == ("misconfigured", ["x"])
    assert "distq[cel]" in result["message"]
