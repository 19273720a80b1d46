import json

import pytest
import yaml

import distq
from distq.manifests.kubectl_yaml import read_yaml
from tests.builders import placement, pod, throttle
from tests.support import ROOT

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="m.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def names(objects):
    return [manifest["metadata"]["name"] for manifest in objects]


def test_documents_lists_and_json_streams_read_alike(saved):
    a, b = pod("a"), pod("b")
    untyped = [{"metadata": manifest["metadata"]} for manifest in (a, b)]
    for text in [
        "---\n# nothing\n---\n" + yaml.dump_all([a, None, b]) + "---\n",
        yaml.dump({"apiVersion": "v1", "kind": "List", "items": [a, b]}),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": untyped}),
        json.dumps([a, b], indent="\t"),
        f"{json.dumps(a)}\n{json.dumps(b)}\n",
        f"{json.dumps(a)}\n---\n{json.dumps(b)}\n",
    ]:
        objects = distq.load(saved(text))
        assert names(objects) == ["a", "b"]
        assert objects[0]["metadata"]["namespace"] == "default"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_from_windows_read_the_same(saved, encoding):
    original = ROOT / "examples/throttles.yaml"
    text = original.read_text().replace("\n", "\r\n")
    assert distq.load(saved(text.encode(encoding))) == distq.load(original)


def test_yaml_is_read_as_kubectl_reads_it():
    text = "[2019-02-01T00:00:00+09:00, y, off, 1e3, 010, 08, 0o10, 1.0, 1.10, 12:30, =, 0x1F, ~]"
    expected = [
        "2019-02-01T00:00:00+09:00",
        True,
        False,
        1000,
        8,
        8,
        8,
        1,
        1.1,
        "12:30",
        "=",
        31,
        None,
    ]
    assert repr(next(read_yaml(text))) == repr(expected)


def test_dicts_from_pyyaml_may_hold_times():
    text = yaml.dump(throttle(pods=0, overrides=[{"begin": "T", "threshold": {}}]))
    objects = [
        yaml.safe_load(text.replace("begin: T", "begin: 2019-02-01T00:00:00+09:00")),
        pod("a"),
    ]
    assert distq.explain(objects, "Pod/default/a").to_dict()["state"] == "scheduled"


def test_a_folder_is_read_in_order_without_hidden_or_other_files(saved, tmp_path):
    for name in ["b.yml", "a.json", "sub/c.YAML", ".git/d.yaml", "e.txt"]:
        saved(json.dumps(pod(name.rpartition("/")[2][0])), name)
    assert names(distq.load(tmp_path)) == ["a", "b", "c"]


def test_the_last_definition_wins_with_a_warning(saved, cli):
    first, second = (saved(json.dumps(pod("a", cpu)), f"{cpu}.json") for cpu in (1, 2))
    result = cli("run", first, second, saved(json.dumps(throttle(cpu=5))))
    assert "cpu 2/5" in result.stdout
    assert (
        result.stderr
        == f"Warning: Pod/default/a is defined twice, in {first} and {second}: the last wins\n"
    )


def test_an_empty_file_or_another_throttlers_throttle_gets_a_warning(saved, cli):
    assert "has no objects" in cli("run", saved("")).stderr
    warning = cli("run", saved(json.dumps(throttle())), "--throttler-name", "mine").stderr
    assert "Throttle/default/t is ignored" in warning


def test_other_kinds_are_skipped_with_a_note(saved, cli):
    others = (
        "apiVersion: cluster.x-k8s.io/v1beta1\nkind: Cluster\n---\napiVersion: v1\nkind: Secret"
    )
    result = cli("run", saved(others))
    assert result.stdout == "No workloads.\n"
    assert "1 Cluster (cluster.x-k8s.io), 1 Secret (core)" in result.stderr
    assert "nothing to schedule" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(placement("p", "two")), "Placement/p: spec.numberOfClusters: expected int"),
        (
            json.dumps(pod("a", requests={"cpu": 1, "memory": "4GB"})),
            "Pod/a: spec.containers[0].resources.requests[memory]: '4GB' is not a quantity",
        ),
        (json.dumps(pod("a", "-1")), "resources: the amount of cpu cannot be negative"),
        (
            json.dumps(pod("a", labels={"app": "x", "canary": True})),
            "metadata.labels[canary]: expected str, got bool (put it in quotes)",
        ),
        (json.dumps(pod("a/b")), "metadata.name: 'a/b' is not a name"),
        (POD + "---\nkind: Pod\n", "document 2: apiVersion: missing"),
        ("apiVersion: v1\nkind: Pod\n", "document 1: metadata: missing the field name"),
        (POD + "spec: [\n", "line 5"),
        (POD + "x: !!python/object/apply:os.getcwd []", "line 4"),
        (POD + "spec: &loop {again: *loop}", "nested more than"),
        ("just words", "document 1: expected a manifest"),
        (b"\xff\x00\xfe", "not UTF-8"),
        (json.dumps(pod("a", labels={"x": "\ud800"})), "Pod/a"),
    ],
)
def test_a_malformed_file_gets_one_line_and_nothing_is_applied(
    saved, cli, url, real, content, message
):
    good, bad = saved(json.dumps(pod("good")), "good.json"), saved(content)
    result = cli("apply", good, bad, "--redis", url, code=2)
    assert result.stderr.startswith(f"Error: {bad}: ")
    assert (message in result.stderr, result.stderr.count("\n")) == (True, 1), result.stderr
    assert real.keys() == []


STRAYS = {
    "kustomization.yaml": "resources: [pod.yaml]\npatches: [{path: patch.yaml}]",
    "patch.yaml": POD + "spec: {priority: many}",
    "ops.json": '[{"op": "add", "path": "/spec"}]',
    "chart/Chart.yaml": "apiVersion: v2\nname: chart",
    "chart/values.yaml": "kind: DaemonSet\nmetadata: {}",
    "chart/templates/pod.yaml": "{{- if .Values.on }}\n" + POD + '{{ include "x" (dict "a" "}") }}',
    "template.yaml": POD + "spec:\n  priority: {{ priority }}\n  {{- end }}",
    "quoted.yaml": POD.replace("name: a", 'name: "{{ name }}"'),
    "ci.yml": "test:\n  script: !reference [.setup, script]",
    "tsconfig.json": '{\n  // A comment.\n  "strict": true,\n}',
    "empty.yaml": "",
    "binary.json": b"\xff\x00\xfe",
}


def test_a_folders_other_files_are_skipped_with_one_note(saved, cli, tmp_path):
    for name, content in (STRAYS | {"pod.yaml": POD}).items():
        saved(content, name)
    result = cli("run", tmp_path, "--strict", "--require-scheduled")
    assert (result.stderr.count("\n"), "kubectl kustomize" in result.stderr) == (1, True)
    assert f"and {len(STRAYS) - 5} more" in result.stderr
    for name in ("kustomization.yaml", "template.yaml"):
        assert "helm template" in cli("run", tmp_path / name, code=2).stderr


@pytest.mark.parametrize(
    "broken",
    [
        POD + "spec: [\n",
        POD.replace("apiVersion", "apiversion"),
        POD + "---\njust words",
        POD + "data: '{{ $value }}'\nspec: {priority: many}",
        POD + "data: '{{ $value }}'\nspec: [",
        json.dumps(pod("a"))[:-1],
        (POD + "# é").encode("latin-1"),
    ],
)
def test_a_broken_manifest_in_a_folder_is_still_refused(saved, tmp_path, broken):
    saved(broken)
    with pytest.raises(distq.InputError, match=r"m\.yaml"):
        distq.load(tmp_path)


def test_a_refused_name_cannot_drive_a_terminal():
    with pytest.raises(distq.InputError) as refusal:
        distq.simulate([pod("a\x1b[2J\nline")])
    assert str(refusal.value).isprintable()


def test_what_upstream_would_store_is_stored_and_misconfigured():
    objects = [
        placement("negative", -1),
        placement("greedy", annotations={"distq/requests": "cpu"}),
    ]
    workloads = distq.simulate(objects).to_dict()["workloads"].values()
    assert [workload["state"] for workload in workloads] == ["misconfigured"] * 2


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (
            "selectorTerms",
            "selecterTerms",
            "spec.selector.selecterTerms is ignored. Did you mean selectorTerms?",
        ),
        ("matchLabels", "matchlabels", "Did you mean matchLabels?"),
        ("numberOfClusters", "numberOfCluster", "Did you mean numberOfClusters?"),
        ("threshold", "treshold", "Did you mean threshold?"),
        ("labels", "lables", "Did you mean labels?"),
        ("kind: Throttle", "kind: Throtle", "Did you mean Throttle"),
        ("kind: Placement", "kind: placement", "Did you mean Placement"),
        ("everpeace.github.com", "everpeace.gihub.com", "Did you mean"),
    ],
)
def test_a_likely_misspelling_is_never_ignored_in_silence(saved, caplog, right, wrong, words):
    text = "---\n".join(
        (ROOT / f"examples/{name}.yaml").read_text() for name in ("throttles", "ocm")
    )
    distq.load(saved(text))
    assert caplog.text == ""
    distq.load(saved(text.replace(right, wrong)))
    assert words in caplog.text


def test_an_override_that_drops_a_limit_gets_a_warning(saved, caplog):
    overrides = [{"threshold": {"resourceRequests": {"cpu": 5}}}]
    distq.load(saved(json.dumps(throttle(pods=1, cpu=1, memory=1, overrides=overrides))))
    assert "lifts the limit on memory, pods" in caplog.text


def bomb():
    levels = (f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    return POD + "l0: &l0 [x]\n" + "".join(levels)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: POD + "spec: " + "[" * 200_000, "nested more than 100|nesting depth"),
        (lambda: POD + "spec: " + "[" * 200 + "]" * 200, "nested more than 100"),
        (lambda: "[" * 200_000 + "]" * 200_000, "nested too deep"),
        (bomb, "aliases expand"),
        (lambda: json.dumps(pod("a", labels={"k" * 2000: ""})), "longer than 1,024"),
        (lambda: "#" * 2**21, "larger than 1 MiB"),
    ],
)
def test_past_the_limits_comes_a_clear_refusal(saved, monkeypatch, content, words):
    monkeypatch.setattr("distq.manifests.files._LARGEST_MIB", 1)
    with pytest.raises(distq.InputError, match=words):
        distq.load(saved(content()))
