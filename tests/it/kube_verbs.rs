//! Verbs beside the real kubectl, waiting, undo's limits, and pipes.

use crate::kube_apply::define_kind;
use crate::support::services::{Namespace, lab, unique};
use crate::support::*;

const WORKLOADS: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {tier: front}}, spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}},
  spec: {containers: [{name: app, image: i, ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP}], resources: {limits: {memory: 1Gi}}}, {name: side, image: i}]}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: '0 0 1 1 *', jobTemplate: {metadata: {name: other, labels: {a: b}, annotations: {c: d}},
  spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}}";

#[test]
fn new_objects_and_edits_are_those_that_kubectl_makes() {
    let (ours, theirs) = (Namespace::new(WORKLOADS), Namespace::new(WORKLOADS));
    let site = ours.site("modifying = 'allow'");
    let mut client = site.client();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {a: b}}}";
    [&ours, &theirs]
        .iter()
        .for_each(|namespace| drop(namespace.kubectl("create cm c --from-literal=old=1")));
    let generated = regex::Regex::new(r"[0-9a-f-]{36}|10\.96\.0\.\d+").unwrap();
    for (line, object) in [
        ("create job by-hand --from=cronjob/nightly", "job/by-hand"),
        (
            "set resources deploy/web -c app --limits=cpu=200m --requests=cpu=100m,memory=64Mi",
            "deploy/web",
        ),
        ("expose deploy web", "svc/web"),
        (
            "expose deploy/web --name front --port 8080 --target-port http --selector a=c -l x=y",
            "svc/front",
        ),
        ("expose svc front --name second --port 443", "svc/second"),
        (
            "autoscale deploy web --min 2 --max 5 --cpu-percent 70",
            "hpa/web",
        ),
        (
            "autoscale deploy/web --name other --max 3 --cpu 500m --memory 80%",
            "hpa/other",
        ),
        ("replace -f -", "cm/c"),
    ] {
        let stdin = if line.contains("-f -") { map } else { "" };
        assert_eq!(
            client
                .call("kubectl", json!({"command": line, "stdin": stdin}))
                .is("ran")
                .text
                .trim(),
            theirs.feed(line, stdin).trim()
        );
        let state = |namespace: &Namespace| {
            let text = namespace.kubectl(&format!("get {object} -o jsonpath={{.metadata.labels}}{{.metadata.annotations.c}}{{.metadata.annotations.cronjob\\\\.kubernetes\\\\.io/instantiate}}{{.metadata.ownerReferences}}{{.spec}}{{.data}}"));
            generated.replace_all(&text, "").into_owned()
        };
        assert_eq!(state(&ours), state(&theirs), "{line}");
    }
    ours.feed("create -f -", "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e, labels: {kubernetes.io/service-name: front}}, addressType: IPv4,
        ports: [{port: 81}], endpoints: [{addresses: [10.1.1.1]}, {addresses: [10.1.1.2], conditions: {ready: false}}]}");
    client
        .kubectl("describe svc front")
        .has("10.1.1.1:81,10.1.1.2:81 (not ready)");
    assert!(
        client
            .kubectl("describe svc second")
            .text
            .lines()
            .any(|line| line.starts_with("Endpoints:") && line.ends_with("<none>"))
    );
}

#[test]
fn delete_and_drain_wait_and_say_what_is_stuck() {
    let node = unique();
    let pod = |name: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{a: {name}}}}}, spec: {{nodeName: {node}, containers: [{{name: a, image: a}}]}}}}\n"
        )
    };
    let held = |name: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, finalizers: [example.com/hold]}}}}\n"
        )
    };
    let namespace = Namespace::new(&format!(
        "{{apiVersion: v1, kind: Node, metadata: {{name: {node}}}}}\n{}{}{}{}",
        pod("slow"),
        held("a"),
        held("b"),
        held("c")
    ));
    let site = namespace.site("modifying = 'allow'\nworld-affecting = 'allow'");
    let mut client = site.client();
    client
        .kubectl("delete cm a --timeout 1s")
        .is("failed")
        .has("configmap/a is still there: it waits for the finalizers example.com/hold");
    client.kubectl("delete cm b --wait=false").is("ran");
    let call = client.begin("kubectl", json!({"command": "delete cm c"}));
    eventually(|| {
        namespace
            .kubectl("get cm c -o yaml")
            .contains("deletionTimestamp")
    });
    namespace.kubectl(r#"patch cm c -p '{"metadata":{"finalizers":null}}'"#);
    client.finish(call).is("ran").has("\"c\" deleted");
    client
        .kubectl(&format!("drain {node} --force --timeout 1s"))
        .is("failed")
        .has(&format!(
            "pod/slow is still there: the node {node} has not confirmed"
        ));

    namespace.feed("create -f -", &format!("{}---\n{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: keep}}, spec: {{minAvailable: 1, selector: {{matchLabels: {{a: kept}}}}}}}}", pod("kept")));
    namespace.kubectl(r#"patch pod kept --subresource status -p '{"status":{"phase":"Running"}}'"#);
    client
        .kubectl(&format!(
            "drain {node} --force --pod-selector a=kept --timeout 2s"
        ))
        .is("failed")
        .has("pod/kept: ")
        .has("disruption budget keep");
}

#[test]
fn undo_is_not_promised_where_volumes_go_or_a_right_is_missing() {
    let namespace = Namespace::new(&format!(
        "{WORKLOADS}\n---\n{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: db}}, spec: {{replicas: 3, selector: {{matchLabels: {{a: db}}}}, persistentVolumeClaimRetentionPolicy: {{whenScaled: Delete}},
           template: {{metadata: {{labels: {{a: db}}}}, spec: {{containers: [{{name: a, image: a}}]}}}}, volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}]}}}}"
    ));
    let site = namespace.site("modifying = 'allow'");
    for line in [
        "scale sts db --replicas 1",
        r#"patch sts db -p '{"spec":{"replicas":1}}'"#,
    ] {
        site.prompt(&site.client().kubectl(line))
            .has("persistentvolumeclaim/data-db-2 (goes with it)")
            .lacks("data-db-0")
            .has("cannot be undone");
    }

    for line in [
        "create sa few",
        "create cm c",
        "create role few --verb get,list,delete,patch --resource cm",
        "create role more --verb get,create --resource deploy,sa",
        "create role scale --verb patch --resource deploy/scale",
    ] {
        namespace.kubectl(line);
    }
    for role in ["few", "more", "scale"] {
        namespace.kubectl(&format!(
            "create rolebinding {role} --role {role} --serviceaccount {}:few",
            namespace.0
        ));
    }
    let site = namespace.site("");
    site.write(
        "../kubeconfig",
        namespace.kubeconfig().replace(
            &lab("LAB_KUBE_TOKEN"),
            namespace.kubectl("create token few").trim(),
        ),
    );
    let mut client = site.client();
    for line in ["label cm c a=b", "scale deploy web --replicas 1"] {
        let held = client.kubectl(line);
        site.prompt(&held).has("Undo: can be undone");
        site.approve(&mut client, &held).is("ran");
        site.undo().ok();
    }
    assert_eq!(
        namespace.kubectl(
            "get cm/c deploy/web -o jsonpath={.items[0].metadata.labels}{.items[1].spec.replicas}"
        ),
        "0"
    );
    site.prompt(&client.kubectl("delete cm c"))
        .has("cannot be undone (this account may not create configmaps");
    site.prompt(&client.kubectl("create sa new"))
        .has("cannot be undone (this account may not delete serviceaccounts");
}

#[test]
fn pipes_see_all_of_the_output_and_no_secret() {
    let maps: String = (0..150).map(|n| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{n}}}, data: {{a: {}}}}}\n", "x".repeat(500))).collect();
    let namespace = Namespace::new(
        "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hidden}}",
    );
    let site = namespace.site("");
    namespace.feed("create -f -", &maps);
    site.write("note", "in the workspace");
    let mut client = site.client();
    for line in [
        "get cm -o yaml | grep -c '^    name: c'",
        "get cm --no-headers 2>&1 | awk '{print $1}' | grep -E '^c[0-9]+$' | sort -r | head -n 3",
        "get cm -o json | jq -r '.items[] | select(.metadata.name == \"c149\") | .data.a | length'",
        "get cm -o name | cut -d/ -f1 | uniq -c | tail -1",
        "get pods --no-headers | wc -l",
    ] {
        let expected = site.sh(&format!("kubectl --kubeconfig ../kubeconfig {line}"));
        assert_eq!(
            client
                .kubectl(line)
                .is("ran")
                .text
                .split("No resources")
                .next()
                .unwrap(),
            expected,
            "{line}"
        );
    }
    client
        .kubectl("get secret s -o jsonpath={.data.a} | base64 -d")
        .lacks("hidden");
    client
        .kubectl(&format!(
            "get cm | grep workspace {}/note",
            site.workspace.display()
        ))
        .is("failed")
        .has("No such file")
        .lacks("in the workspace");
    client
        .kubectl("get cm | xargs kubectl delete")
        .is("failed")
        .has("`xargs` cannot follow a pipe");
    client
        .kubectl("get cm || true")
        .is("failed")
        .has("no shell");
    let held = client.kubectl("label cm c1 a=b | grep --nosuch");
    site.approve(&mut client, &held)
        .is("ran")
        .has("configmap/c1 labeled")
        .has("its filters failed");
}

#[test]
fn a_kind_that_was_just_defined_is_found() {
    let namespace = Namespace::new("");
    let site = namespace.site("");
    let mut client = site.client();
    for _ in 0..3 {
        let group = format!("{}.example.com", unique());
        let call = client.begin("kubectl", json!({"command": "get cm"}));
        define_kind(&namespace, &group);
        client.kubectl(&format!("get widgets.{group}")).is("ran");
        client.finish(call).is("ran");
    }
}
