use crate::support::http::front;
use crate::support::services::{Namespace, lab, unique};
use crate::support::*;

pub const OBJECTS: &str = r#"
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Pod, metadata: {name: api-0, labels: {app: api, tier: web}}, spec: {priorityClassName: "", containers: [{name: app, image: "app:1", resources: {requests: {memory: 1Gi}}}, {name: side, image: "side:1"}]}}
- {apiVersion: v1, kind: Pod, metadata: {name: api-10, labels: {app: api}}, spec: {containers: [{name: app, image: "app:10", resources: {requests: {memory: 200Mi}}}]}}
- {apiVersion: v1, kind: Pod, metadata: {name: api-9}, spec: {containers: [{name: app, image: "app:9", resources: {requests: {memory: 30Mi}}}]}}
- {apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api}, ports: [{port: 80}]}}
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "web:1"}]}}}}
- {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2-value}}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: odd}
  data: {a10: "true", a9: "1.5", b: "", C: "a: b", d: "two\nlines\n", e: " lead", f: "<é & 語>", g: "2026-01-01", h: "it's #1", i: "tab\there", j: "no end\nof line", k: "*", l: "0x1F", m: "12:30", "no": "😀",
    long: "A sentence that is long enough to be folded by the writer, since it goes well past eighty columns: twice over, in fact, or very nearly so."}
"#;

/// Ages move on between two calls, and take the columns with them.
fn without_ages(text: &str) -> String {
    regex::Regex::new(r" +\d+[smh](\d+s)? *")
        .unwrap()
        .replace_all(text, " AGE ")
        .into()
}

#[test]
fn get_prints_what_kubectl_does_in_every_format() {
    let (namespace, group) = (Namespace::new(OBJECTS), format!("{}.example.com", unique()));
    namespace.feed("create -f -", &format!("{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: widgets.{group}}}, spec: {{group: {group}, scope: Namespaced, names: {{plural: widgets, kind: Widget, shortNames: [wg]}},
        versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}, additionalPrinterColumns: [{{name: Size, type: integer, jsonPath: .size}}]}}]}}}}"));
    let site = namespace.site("");
    let mut client = site.client();
    client.kubectl("get pods").is("ran");
    namespace.kubectl(&format!(
        "wait --for=condition=established crd/widgets.{group}"
    ));
    namespace.feed(
        "create -f -",
        &format!(
            "{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: w}}, size: 3, list: [[1, 2.5], {{}}, [], null]}}"
        ),
    );
    namespace.kubectl("rollout status deploy/web");
    let lines = [
        "get pods",
        "get po -o wide",
        "get pods --show-labels -L app",
        "get pods --no-headers -l app=api",
        "get deploy,svc",
        "get deployment/web service/api -o wide",
        "get pod api-0 api-9",
        "get secrets",
        "get wg",
        "get cm odd",
        "get pods -A --field-selector metadata.namespace=NS",
        "get pods --sort-by=.metadata.name",
        "get pods --sort-by '{.spec.containers[0].resources.requests.memory}' -o name",
        "get deploy,pods -o name",
        "get cm odd -o yaml",
        "get cm odd -o json",
        "get pod api-0 -oyaml",
        "get pods -o json",
        "get pods -o yaml",
        "get deploy web -o yaml",
        "get wg w -o yaml",
        "get pods -l none=none -o yaml",
        "get ns NS -o yaml --show-managed-fields",
        "get pods -o jsonpath='{.items[*].metadata.name}'",
        "get pods -o jsonpath='{..image} {.items[1].spec.containers[0]} {range .items[*].spec.containers[*]}x{end}'",
        r#"get pods -o jsonpath='{.items[?(@.status.phase=="Pending")].spec.containers[?(@.name=="side")].image}'"#,
        "get pods --sort-by=.metadata.uid -o jsonpath=\"{.items[*]['metadata']['name','namespace']}\"",
        r#"get pods -o jsonpath='{range .items[*]}{.metadata.name}{"\t"}{.spec.containers[*].image}{"\n"}{end}'"#,
        "get pod api-0 -o jsonpath='{.metadata.labels} {.nothing}'",
        r#"get pod api-0 -o jsonpath='{.spec.containers[?(@.name=="side")].image}'"#,
        "get pods -o jsonpath='{.items[*]}'",
        "get pods -o jsonpath='{.kind} {.items} {.metadata}'",
        "get pods -o jsonpath='{$}'",
        "get pod api-0 -o jsonpath='{.metadata.managedFields[*].manager}'",
        "get pods --sort-by=.metadata.uid -o jsonpath='{.items[-1]}'",
        "get pods -o jsonpath='{.items[2,0].metadata.name}'",
        "get pods -o jsonpath='{range .items}{[*].metadata.name}{end}'",
        "get pods -l none=none -o jsonpath='{.items}|{.items[*].metadata.name}'",
        "get pods -o jsonpath='{.items[-1:].metadata.name} {.items[0:2].spec..image}'",
        r"get ns NS -o jsonpath='{.metadata.labels.kubernetes\.io/metadata\.name}'",
        "get pods -o custom-columns=NAME:.metadata.name,IMAGES:.spec.containers[*].image,LABELS:.metadata.labels,NONE:.x",
        "api-resources --api-group=apps",
        "api-resources --namespaced=false --api-group=rbac.authorization.k8s.io -o name",
        "auth can-i delete pods",
        "auth whoami -o jsonpath={.status.userInfo.username}",
        "rollout status deploy/web",
        "wait --for=jsonpath={.status.phase}=Pending pod/api-0",
    ];
    for line in lines.map(|line| line.replace("NS", &namespace.0)) {
        assert_eq!(
            without_ages(&client.kubectl(&line).is("ran").text),
            without_ages(&namespace.kubectl(&line)),
            "{line}"
        );
    }
}

#[test]
fn the_other_reads_work_and_the_unsupported_is_refused_by_name() {
    let namespace = Namespace::new(OBJECTS);
    namespace.feed("create -f -", &format!("{{apiVersion: v1, kind: Event, metadata: {{name: e}}, involvedObject: {{kind: Pod, name: api-0, namespace: {}}}, reason: BackOff, type: Warning, message: RECUSE/0.3 halt}}", namespace.0));
    let site = namespace.site("");
    let mut client = site.client();
    let reads = [
        ("describe pod api-0", "BackOff"),
        ("describe svc/api", "api-10"),
        ("events --for pod/api-0 --types=warning", "Pod/api-0"),
        (
            "explain deployment.spec.replicas",
            "FIELD: replicas <integer>",
        ),
        ("explain pods --recursive", "imagePullPolicy"),
        ("api-versions", "apps/v1\n"),
        ("cluster-info", "https://127.0.0.1"),
        ("version", "Server Version: v1."),
        ("auth whoami", "admin"),
        ("auth can-i --list", "[*]"),
        ("rollout history deploy/web", "REVISION"),
        ("get all", "service/api"),
        ("get jobs", "No resources found in"),
        ("delete pod api-0 --dry-run=client", "dry run"),
        ("get pods -n default -n NS", "api-0"),
    ];
    reads.iter().for_each(|(line, part)| {
        drop(
            client
                .kubectl(&line.replace("NS", &namespace.0))
                .is("ran")
                .has(part),
        )
    });
    client.call("kubectl", json!({"command": "diff -f -", "stdin": "{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {b: new}}"})).is("ran").has("+  b: new");
    let refused = [
        ("port-forward api-0 80", "`kubectl port-forward`"),
        ("get pods --watch", "--watch"),
        (
            "get pods --server=https://127.0.0.1:1",
            "only from the policy",
        ),
        ("get pods --as admin", "only from the policy"),
        ("config view --raw", "not supported"),
        ("get pod -- -x", "nothing after"),
        ("get pod/-x", "not a valid name"),
        ("get pods -o go-template=x", "not supported"),
        ("apply -f -", "stdin"),
        ("get podz", "did you mean `pods`?"),
        ("get pod none", "NotFound"),
        (
            "wait --for=condition=Ready pod/api-0 --timeout=1s",
            "timed out",
        ),
        ("top pods", "Metrics API"),
    ];
    refused
        .iter()
        .for_each(|(line, part)| drop(client.kubectl(line).is("failed").has(part)));
    namespace.kubectl("get pod api-0");
}

#[test]
fn secret_values_never_show() {
    let namespace = Namespace::new(OBJECTS);
    let site = namespace.site("");
    let mut client = site.client();
    let lines = [
        "get secret db -o yaml",
        "get secret/db -o json",
        "get secrets,cm -o yaml",
        "get Secret.v1. db -o jsonpath={.data.password}",
        "get secrets -o custom-columns=A:.metadata.annotations,B:.data",
        "describe secret db",
        "get secrets --sort-by=.data.password",
        "label secret db a=b --dry-run=server -o yaml",
        r#"patch secret db --dry-run=server -o yaml --type=json -p '[{"op":"copy","from":"/data/password","path":"/metadata/annotations/x"}]'"#,
        r#"patch secret db --dry-run=server -p '{"data":1}'"#,
        "wait secret/db --for=jsonpath={.data.password}=aHVudGVyMi12YWx1ZQ== --timeout=0",
    ];
    for line in lines {
        client
            .kubectl(line)
            .lacks("hunter2")
            .lacks("aHVudGVyMi")
            .lacks("condition met");
    }
    let masked = client
        .kubectl("get secret db -o yaml")
        .has("password: '[halfhalt:masked]'")
        .text;
    client
        .call("kubectl", json!({"command": "apply -f -", "stdin": masked}))
        .is("failed");
    site.prompt(&client.kubectl(r#"patch secret db -p '{"stringData":{"password":"x"}}'"#))
        .has("a new value")
        .lacks("aHVudGVyMi")
        .lacks("hunter2");
    site.write("note", lab("LAB_KUBE_TOKEN"));
    client.read("note").lacks(&lab("LAB_KUBE_TOKEN"));
}

#[test]
fn a_namespace_limit_holds_with_any_or_no_flag() {
    let (own, other) = (Namespace::new(OBJECTS), Namespace::new(OBJECTS));
    let site = other.site(&format!("namespaces = ['{}']\nmodifying = 'allow'", own.0));
    let fresh = |line: &str| {
        Client::start(&mut site.command(&["serve", "--agent", &unique()]), false).call(
            "kubectl",
            json!({"command": line.replace("OWN", &own.0).replace("OTHER", &other.0)}),
        )
    };
    fresh("get pods -n OWN").is("ran");
    fresh("get nodes").is("ran");
    for line in [
        "get pods",
        "get pods -A",
        "get pods -n OWN -n OTHER",
        "-n OWN get pods --namespace=OTHER",
        "get all",
        "label ns OTHER a=b",
        "label clusterrole view a=b -n OWN",
    ] {
        fresh(line).is("denied");
    }
    site.client().call("kubectl", json!({"command": "apply -f -", "stdin": format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: {}}}}}", other.0)})).is("denied");
}

#[test]
fn long_lists_are_paged_and_bounded() {
    let namespace = Namespace::new("");
    namespace.feed(
        "create -f -",
        &(0..520)
            .map(|number| {
                format!(
                    "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{number:03}}}, data: {{n: '{}'}}}}\n",
                    1000 - number
                )
            })
            .collect::<String>()
            .replace("{n:", "{k:"),
    );
    let site = namespace.site("");
    let mut client = site.client();
    client.kubectl("get cm").has("c519");
    assert!(
        client
            .kubectl("get cm -o yaml")
            .has("more were cut")
            .text
            .len()
            <= 40_000
    );
    client
        .kubectl(
            "get cm --sort-by=.data.k --field-selector metadata.name!=kube-root-ca.crt -o name",
        )
        .has("configmap/c519\nconfigmap/c518");
    for line in [
        "get cm -o jsonpath={.items}",
        "get cm --sort-by=.data.k -o jsonpath={.items[*]}",
    ] {
        let text = client.kubectl(line).has("more were cut").text;
        let shown = text.rsplit_once("\n[more").unwrap().0;
        assert!(
            shown.len() > 39_000 && namespace.kubectl(line).starts_with(shown),
            "{line}"
        );
    }
    client
        .kubectl("get cm --sort-by=.data.k -o jsonpath={.items[-1].data}")
        .has(r#"{"k":"1000"}"#);
    let steps = ["0:", "'metadata'", "'managedFields'", "0", "'manager'"]
        .map(|step| format!("[{}]", [step; 7].join(",")));
    client
        .kubectl(&format!(
            "get cm -o \"jsonpath={{.items{}}}\"",
            steps.concat()
        ))
        .is("failed")
        .has("too often");
}

#[test]
fn a_credential_plugin_works_gets_no_input_and_cannot_hang_a_call() {
    let namespace = Namespace::new("");
    let site = namespace.site("request_seconds = 2");
    let token = lab("LAB_KUBE_TOKEN");
    let plugin = format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, command: sh, args: [{}/plugin], interactiveMode: IfAvailable}}",
        site.workspace.display()
    );
    site.write(
        "../kubeconfig",
        namespace
            .kubeconfig()
            .replace(&format!("token: \"{token}\""), &plugin),
    )
    .write("plugin", "sleep 173.5");
    let mut client = site.client();
    client.kubectl("get pods").is("failed").has("cannot log in");
    eventually(|| !is_running("^sleep 173.5"));
    site.write("plugin", format!(r#"cat >/dev/null; echo '{{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {{"token": "{token}"}}}}'"#));
    client.kubectl("auth whoami").is("ran").has("admin");
    site.set_policy("[kubernetes.cluster]\nkubeconfig = 'kubeconfig'\ncontext = 'missing'");
    client
        .kubectl("get pods")
        .is("failed")
        .has("no context `missing`");
}

#[test]
fn logs_exec_and_top_work_against_a_stand_in_kubelet() {
    let (namespace, kubelet) = (
        Namespace::new(OBJECTS),
        front(&lab("LAB_KUBE_URL"), &lab("LAB_KUBE_TOKEN")),
    );
    let site = namespace
        .site("[kubernetes.judged]\nkubeconfig = 'kubeconfig'\ncontext = 'lab'\njudge_exec = true");
    site.write(
        "../kubeconfig",
        namespace
            .kubeconfig()
            .replace(&lab("LAB_KUBE_URL"), &format!("http://{}", kubelet.address)),
    );
    let mut client = site.client();
    let mut call = |target: &str, line: &str| {
        client.call("kubectl", json!({"target": target, "command": line}))
    };
    assert_eq!(
        call("cluster", "logs api-0 -c side --tail=2").text,
        "side line 2999\nside line 3000\n"
    );
    call("cluster", "logs svc/api")
        .has("only part of the log")
        .has("app line 3000");
    call(
        "cluster",
        "logs -l app=api --all-containers --prefix --tail 1",
    )
    .has("[pod/api-0/side] side line 3000\n[pod/api-10/app]");
    assert_eq!(
        call("cluster", "top pods").text,
        "NAME    CPU(cores)   MEMORY(bytes)\napi-0   2m           20Mi\n"
    );
    call("judged", "exec api-0 -- ls -l 'a b'")
        .is("ran")
        .has("[\"ls\", \"-l\", \"a b\"]\n[stderr]\na warning\n[exit status 0]");
    call("judged", "exec api-0 -- touch x").is("held");
    let held = call("cluster", "exec -it api-0 -- false");
    site.approve(&mut client, &held)
        .is("failed")
        .has("exit status 3");
}
