use std::io::Read;

use crate::kube_reads::OBJECTS;
use crate::support::services::{Namespace, lab, unique};
use crate::support::*;

#[test]
fn each_change_is_shown_waits_runs_and_is_undone() {
    let (namespace, node) = (Namespace::new(OBJECTS), unique());
    namespace.feed(
        "create -f -",
        &format!("{{apiVersion: v1, kind: Node, metadata: {{name: {node}}}}}"),
    );
    namespace.kubectl("rollout status deploy/web");
    let site = namespace.site("");
    let mut client = site.client();
    let state = || {
        let columns = "custom-columns=A:.metadata.name,B:.metadata.labels,C:.metadata.annotations.note,D:.spec.replicas,E:.spec.template,F:.data,G:.spec.paused,H:.spec.clusterIP";
        let node = namespace.kubectl(&format!(
            "get node {node} -o 'jsonpath={{.spec.unschedulable}} {{.spec.taints[?(@.key==\"k\")]}}'"
        ));
        namespace.kubectl(&format!("get deploy,cm,secret,svc -o {columns}")) + &node
    };
    let changes = [
        ("scale deploy/web --replicas=2", "from 0 to 2 replicas"),
        ("label deploy web tier=front", "+    tier: front"),
        ("annotate cm odd note='a b'", "+    note: a b"),
        ("set image deploy/web app=web:2", "+      - image: web:2"),
        ("set env deploy/web MODE=fast", "MODE"),
        ("rollout restart deploy/web", "restartedAt"),
        ("rollout pause deploy/web", "+  paused: true"),
        (r#"patch cm odd -p '{"data":{"b":"x"}}'"#, "+  b: x"),
        (
            r#"patch cm odd --type json -p '[{"op":"remove","path":"/data/a9"}]'"#,
            "-  a9",
        ),
        (
            "create configmap new --from-literal=a=b",
            "creates configmap/new",
        ),
        (
            "create secret generic s --from-literal=a=b",
            "creates secret/s",
        ),
        (
            "create deployment other --image=img:1 --replicas=0",
            "creates deployment.apps/other",
        ),
        ("apply -f -", "touches 2 objects"),
        ("delete cm odd", "deletes configmap/odd"),
        ("delete svc,secret --all", "secret/db"),
        ("cordon NODE", "+  unschedulable: true"),
        ("taint nodes NODE k=v:NoSchedule", "NoSchedule"),
        ("delete deploy web", "replicaset.apps/web-"),
    ];
    for (line, shown) in changes {
        let (before, manifest) = (
            state(),
            "\u{feff}apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: odd}\r\ndata: {b: applied}\r\n---\r\n{apiVersion: v1, kind: ConfigMap, metadata: {name: fresh}}",
        );
        let held = client.call(
            "kubectl",
            json!({"command": line.replace("NODE", &node), "stdin": line.contains("-f -").then_some(manifest)}),
        );
        site.prompt(&held).has(shown).has("Undo: can be undone");
        assert_eq!(state(), before, "{line}");
        site.approve(&mut client, &held).is("ran");
        assert_ne!(state(), before, "{line}");
        site.undo().ok();
        assert_eq!(state(), before, "{line}");
    }
    client
        .kubectl("delete namespace kube-public --dry-run=none")
        .is("denied");
}

#[test]
fn rollout_undo_resume_and_uncordon_work() {
    let (namespace, node) = (Namespace::new(OBJECTS), unique());
    namespace.feed(
        "create -f -",
        &format!("{{apiVersion: v1, kind: Node, metadata: {{name: {node}}}, spec: {{unschedulable: true}}}}"),
    );
    let site = namespace.site("modifying = 'allow'");
    let mut client = site.client();
    for line in [
        "rollout status deploy/web",
        "set image deploy/web *=web:2",
        "rollout status deployment web",
        "rollout pause deploy/web",
        "rollout resume deploy/web",
        "rollout undo deploy/web",
        &format!("uncordon {node}"),
    ] {
        client.kubectl(line).is("ran");
    }
    assert_eq!(
        namespace.kubectl(&format!(
            "get deploy/web node/{node} -o jsonpath={{..image}}{{..unschedulable}}"
        )),
        "web:1"
    );
}

#[test]
fn an_object_that_changed_is_asked_about_again_and_not_undone() {
    let namespace = Namespace::new(OBJECTS);
    let site = namespace.site("");
    let mut client = site.client();
    let held = client.kubectl("label cm odd a=b");
    namespace.kubectl("label cm odd theirs=1");
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
    namespace.kubectl("label cm odd theirs=2 --overwrite");
    site.undo().fails().has("has changed since");
    let held = client.kubectl("delete pods -l app=api");
    site.prompt(&held).has("pod/api-10").has("cannot be undone");
    namespace.kubectl("label pod api-9 app=api");
    site.approve(&mut client, &held).is("held");
    assert_eq!(namespace.kubectl("get pods -o name").lines().count(), 3);
    site.prompt(&client.kubectl(&format!("delete ns {}", namespace.0)))
        .has("deployment.apps/web (goes with it)")
        .has("cannot be undone");
}

#[test]
fn nothing_is_half_done() {
    let (namespace, node, new) = (Namespace::new(""), unique(), unique());
    let pod = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: lone}}, spec: {{nodeName: {node}, terminationGracePeriodSeconds: 0, containers: [{{name: a, image: a}}]}}}}"
    );
    namespace.feed(
        "create -f -",
        &format!("{{apiVersion: v1, kind: Node, metadata: {{name: {node}}}}}\n---\n{pod}"),
    );
    let site = namespace.site("modifying = 'allow'");
    let mut client = site.client();
    let mut apply = |manifest: String| {
        client.call(
            "kubectl",
            json!({"command": "apply -f -", "stdin": manifest}),
        )
    };
    apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: good}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: Bad_Name}}".into()).is("failed");
    apply(format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {new}}}}}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: {new}}}}}")).is("ran").has("configmap/c created");
    client
        .kubectl(&format!("drain {node}"))
        .is("failed")
        .has("needs --force");
    namespace
        .kubectl(&format!("get cm,node/{node}").replace("cm,", ""))
        .lacks("SchedulingDisabled");
    namespace.kubectl("get cm").lacks("good");
    let held = client.kubectl(&format!("drain {node} --force"));
    site.prompt(&held).has("evicts 1 pod").has("pod/lone");
    site.approve(&mut client, &held)
        .is("ran")
        .has("pod/lone evicted");
    namespace.kubectl("get pods").lacks("lone");
}

#[test]
fn signals_from_admission_are_obeyed_before_anything_is_written() {
    for (action, directive, outcome) in [
        ("Warn", "deny", "denied"),
        ("Deny", "deny", "denied"),
        ("Deny", "halt", "halted"),
        ("Warn", "warn", "ran"),
        ("Warn", "throttle", "ran"),
    ] {
        let namespace = Namespace::new("");
        let name = &namespace.0;
        namespace.feed("create -f -", &format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {{name: {name}}}, spec: {{validations: [{{expression: \"!object.metadata.name.startsWith('mine')\", message: 'RECUSE/0.3 {directive}; reason=change-freeze'}}],
              matchConstraints: {{namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {name}}}}}, resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}}]}}}}}}\n---
{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {{name: {name}}}, spec: {{policyName: {name}, validationActions: [{action}]}}}}"
        ));
        let site = namespace.site("modifying = 'allow'");
        eventually(|| {
            site.sh(
                "kubectl --kubeconfig ../kubeconfig create cm mine --dry-run=server 2>&1 || true",
            )
            .contains("RECUSE")
        });
        let mut client = site.client();
        client
            .kubectl("create cm mine")
            .is(outcome)
            .has(&format!("RECUSE/0.3 {directive}; reason=change-freeze"));
        assert_eq!(
            namespace.kubectl("get cm").contains("mine"),
            outcome == "ran"
        );
        client.kubectl("get cm").is(match directive {
            "halt" => "halted",
            "throttle" => "throttled",
            _ => "ran",
        });
    }
}

#[test]
fn a_failing_or_hung_api_server_gets_each_request_once_and_a_clear_error() {
    let (namespace, listener) = (
        Namespace::new(""),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let site = namespace.site("request_seconds = 1");
    site.write(
        "../kubeconfig",
        namespace.kubeconfig().replace(
            &lab("LAB_KUBE_URL"),
            &format!("http://{}", listener.local_addr().unwrap()),
        ),
    );
    let mut client = site.client();
    let id = client.begin("kubectl", json!({"command": "auth whoami"}));
    let (mut stream, _) = listener.accept().unwrap();
    assert!(stream.read(&mut [0; 4000]).unwrap() > 0);
    std::io::Write::write_all(
        &mut stream,
        b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n",
    )
    .unwrap();
    client.finish(id).is("failed").has("503");
    client
        .kubectl("get pods")
        .is("failed")
        .has("no answer within 1 seconds");
    site.write("../kubeconfig", namespace.kubeconfig());
    client.kubectl("get pods").is("ran");
}

#[test]
fn the_sidecar_manifests_pass_the_restricted_level() {
    let namespace = Namespace::new("");
    let manifests = std::fs::read_to_string(format!("{REPOSITORY}/docker/kubernetes.yaml"))
        .unwrap()
        .replace(": agents\n", &format!(": {}\n", namespace.0));
    namespace.feed("apply --warnings-as-errors --server-side -f -", &manifests);
    namespace
        .kubectl(&format!("get ns {} --show-labels", namespace.0))
        .has("enforce=restricted");
    eventually(|| namespace.kubectl("get pods -o name").contains("pod/agent-"));
    let policy = namespace.kubectl(r"get cm halfhalt-policy -o 'jsonpath={.data.policy\.toml}'");
    Site::new(&policy).cli(&["check", "status", "{}"]).ok();
}
