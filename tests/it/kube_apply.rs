//! `apply`, beside the real kubectl.

use crate::support::services::{Namespace, unique};
use crate::support::*;

fn apply(client: &mut Client, flags: &str, manifest: &Value) -> Reply {
    client.call(
        "kubectl",
        json!({"command": format!("apply -f - {flags}"), "stdin": manifest.to_string()}),
    )
}

pub fn define_kind(namespace: &Namespace, group: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
    namespace.feed("create -f -", &definition.to_string());
}

/// What is the same in two namespaces: all but identities, addresses and times.
fn state(namespace: &Namespace, manifest: &Value) -> Value {
    let text = namespace.feed(
        "get -f - -o json --show-managed-fields",
        &manifest.to_string(),
    );
    let listed: Value = serde_json::from_str(&text.replace(&namespace.0, "NAMESPACE")).unwrap();
    let mut object = listed.pointer("/items/0").unwrap_or(&listed).clone();
    let managers = object["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["subresource"].is_null());
    let owned: std::collections::BTreeMap<_, _> = managers
        .map(|entry| (entry["manager"].to_string(), entry["fieldsV1"].clone()))
        .collect();
    let own = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null, "managedFields": null, "annotations": {"deployment.kubernetes.io/revision": null}});
    json_patch::merge(
        &mut object,
        &json!({"status": null, "metadata": own, "spec": {"clusterIP": null, "clusterIPs": null}}),
    );
    json!([object, owned])
}

#[test]
fn apply_leaves_what_kubectl_would_in_any_alternation() {
    let (theirs, group) = (Namespace::new(""), format!("{}.x-k8s.k8s.io", unique()));
    define_kind(&theirs, &group);
    theirs.kubectl(&format!(
        "wait --for condition=established crd/widgets.{group}"
    ));
    let pod = json!({"volumes": [{"name": "v", "emptyDir": {}}], "containers": [
        {"name": "app", "image": "a:1", "args": ["x", "y"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "<2 & é>"}], "ports": [{"containerPort": 80}],
         "livenessProbe": {"tcpSocket": {"port": 80}}, "resources": {"limits": {"cpu": 0.5}}, "volumeMounts": [{"name": "v", "mountPath": "/v"}]},
        {"name": "side", "image": "s:1"}]});
    // Each edit is a path and a value. `-` removes, `+` inserts, and a line that starts with `!` is someone else's command.
    let cases = [
        (
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d", "labels": {"a": "b"}, "creationTimestamp": null},
            "spec": {"replicas": 0, "paused": true, "selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}}}),
            r#"@/containers/0/image "a:2"
            @/containers/0/env/0 -
            !set env deploy/d THEIRS=1
            +@/containers/0/env/0 {"name": "C", "value": "3"}
            @/containers/0/env/1 {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
            @/containers/0/ports/0/containerPort 8080
            @/containers/0/livenessProbe {"httpGet": {"path": "/", "port": 8080}}
            @/containers/0/livenessProbe null
            @/containers/0/args ["y"]
            @/volumes/0 {"name": "v", "configMap": {"name": "c", "defaultMode": 288}}
            +@/containers/0 {"name": "first", "image": "f:1"}
            @/containers/2 -
            !label deploy d theirs=1
            /metadata/labels {"c": "d"}
            +/spec/strategy {"type": "Recreate"}
            /spec/strategy {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
            /spec/strategy {"type": "RollingUpdate"}
            +@/tolerations [{"key": "a", "operator": "Exists"}, {"key": "b", "operator": "Exists"}]
            @/tolerations/0 -
            @/containers/1/env []
            !set image deploy/d app=drifted
            @/containers/1/resources {}
            +/metadata/finalizers ["a.example/x", "a.example/y"]
            /metadata/finalizers/0 -
            /metadata/finalizers -"#,
        ),
        (
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"a": "b", "c": "d"}, "ports": [{"port": 80}]}}),
            r#"/spec/ports/0/port 8080
            /spec/ports [{"name": "b", "port": 443}, {"name": "a", "port": 8080, "targetPort": "web"}]
            /spec/ports/1/targetPort -
            /spec/selector/c -
            +/metadata/annotations {"note": "x"}
            /metadata/annotations -"#,
        ),
        (
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "1", "b": "2"}}),
            r#"/data/a null
            !patch cm c -p '{"data":{"theirs":"1"}}'
            /data {"c": "3"}
            /data -"#,
        ),
        (
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c"}, "data": {"a": "YQ==", "b": "Yg=="}}),
            "/data/a -\n+/stringData {\"c\": \"3\"}",
        ),
        (
            json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": 1, "parts": [{"name": "a"}, {"name": "b"}], "deep": {"a": 1.5, "b": {"c": 2}}}}),
            r#"/spec/size 2
            /spec/parts/0 -
            !patch widgets.GROUP w --type merge -p '{"spec":{"deep":{"theirs":1}}}'
            /spec/deep/b -
            /spec/deep/a null
            /spec/deep/a "again"
            /spec/deep -"#,
        ),
    ];
    // One namespace has halfhalt take the even turns, and one the odd ones.
    let mixed = [Namespace::new(""), Namespace::new("")];
    let sites = mixed
        .each_ref()
        .map(|namespace| namespace.site(&format!("modifying = 'allow'\n{UNLIMITED}")));
    let (mut clients, mut turn) = (sites.each_ref().map(Site::client), 0);
    for (mut manifest, edits) in cases {
        for edit in [""].into_iter().chain(edits.lines().map(str::trim)) {
            if let Some(command) = edit.strip_prefix('!') {
                mixed.iter().chain([&theirs]).for_each(|namespace| {
                    drop(namespace.kubectl(&command.replace("GROUP", &group)))
                });
                continue;
            } else if let Some((path, value)) = edit.split_once(' ') {
                let operation = if value == "-" {
                    "remove"
                } else if path.starts_with('+') {
                    "add"
                } else {
                    "replace"
                };
                let step = json!([{"op": operation, "path": path.trim_start_matches('+').replace('@', "/spec/template/spec"), "value": serde_json::from_str::<Value>(value).ok()}]);
                json_patch::patch(
                    &mut manifest,
                    &serde_json::from_value::<json_patch::Patch>(step).unwrap(),
                )
                .unwrap();
            }
            theirs.feed("apply -f -", &manifest.to_string());
            apply(&mut clients[turn % 2], "", &manifest).is("ran");
            mixed[1 - turn % 2].feed("apply -f -", &manifest.to_string());
            assert_eq!(
                state(&mixed[turn % 2], &manifest),
                state(&theirs, &manifest),
                "{edit}"
            );
            turn += 1;
        }
        assert_eq!(state(&mixed[0], &manifest), state(&mixed[1], &manifest));
    }
    assert!(turn > 40);
}

#[test]
fn a_server_side_apply_leaves_kubectl_able_to_apply() {
    let map = |value: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": value}});
    let namespace = Namespace::new(&map("1").to_string());
    let site = namespace.site("modifying = 'allow'");
    let mut client = site.client();
    namespace.kubectl(r#"patch cm c -p '{"data":{"a":"theirs"}}'"#);
    apply(&mut client, "--server-side", &map("2"))
        .is("failed")
        .has("conflict");
    apply(&mut client, "--server-side --force-conflicts", &map("2"))
        .is("ran")
        .has("configmap/c serverside-applied");
    namespace
        .kubectl("get cm c -o jsonpath={.metadata.annotations}")
        .lacks("resourceVersion");
    namespace
        .feed("apply -f -", &map("3").to_string())
        .has("configured");
}

#[test]
fn files_and_folders_are_read_through_the_gate_and_the_question_leads_with_what_changes() {
    let namespace = Namespace::new("");
    let (site, map) = (namespace.site(""), |name: &str, value: &str| {
        format!(
            "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {{name: {name}}}\r\ndata: {{a: {value}}}"
        )
    });
    for number in 0..9 {
        site.write(
            &format!("k8s/{number}.yaml"),
            format!("\u{feff}{}", map(&format!("c{number}"), "x")),
        );
    }
    site.write("k8s/README.md", "no manifest")
        .write("k8s/deep/d.yml", map("deep", "x"))
        .write("secrets.yaml", map("s", "hidden"));
    let mut client = site.client();
    let held = client.kubectl("apply -f k8s");
    site.approve(&mut client, &held)
        .is("ran")
        .has("configmap/c8 created")
        .lacks("deep");

    client
        .kubectl("apply -f k8s/")
        .is("ran")
        .has("configmap/c0 unchanged");

    site.write("k8s/7.yaml", map("c7", "café"));
    let held = client.kubectl("apply -f k8s");
    assert!(site.prompt(&held).lacks("c0").starts_with(&format!(
        "changes configmap/c7 in {}; 8 objects unchanged\nHow much: 1 object\n",
        namespace.0
    )));
    site.write("k8s/7.yaml", map("c7", "other"));
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
    client
        .kubectl("get -f k8s/7.yaml -o jsonpath={.data.a}")
        .is("ran")
        .has("other");
    client
        .kubectl("diff -R -f k8s")
        .is("ran")
        .has("+  name: deep");
    client
        .kubectl("apply -f nosuch.yaml")
        .is("failed")
        .has("nosuch.yaml");
    client
        .kubectl("apply -f https://example.invalid/a.yaml")
        .is("failed")
        .has("no URL");
    client
        .kubectl("apply -f secrets.yaml --dry-run=server -o yaml")
        .is("denied")
        .lacks("hidden");
    client.kubectl("apply -f ../kubeconfig").is("denied");
}

#[test]
fn a_kustomization_is_built_from_the_files_that_the_gate_lets_through() {
    let namespace = Namespace::new("");
    let site = namespace.site("");
    site.write("base/kustomization.yaml", "resources: [c.yaml]\nconfigMapGenerator: [{name: g, files: [conf=app.conf], options: {disableNameSuffixHash: true}}]")
        .write("base/app.conf", "one")
        .write("base/c.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: x}}")
        .write("prod/kustomization.yaml", "resources: [../base]\nlabels: [{pairs: {env: base}}]\ntransformers: [t.yaml]\nnamePrefix: prod-\npatches:\n- target: {name: c}\n  patch: |\n    - {op: replace, path: /data/a, value: z}")
        .write("leak/kustomization.yaml", "configMapGenerator: [{name: e, envs: [.env]}]")
        .write("prod/t.yaml", "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: t}, path: p.yaml}")
        .write("prod/p.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, annotations: {patched: 'yes'}}}")
        .write("leak/.env", "KEY=hidden");
    let mut client = site.client();
    let held = client.kubectl("apply -k prod");
    site.prompt(&held)
        .has("creates configmap/prod-c")
        .has("+  conf: one");
    site.write("base/app.conf", "two");
    let held = site.approve(&mut client, &held).is("held");
    site.approve(&mut client, &held).is("ran");
    assert_eq!(
        namespace.kubectl("get cm prod-c prod-g -o jsonpath={.items[*].data.*}"),
        "z two"
    );
    client
        .kubectl("apply -k base/c.yaml")
        .is("failed")
        .has("kustomization.yaml");
    client.kubectl("diff -k leak").is("denied").lacks("hidden");
}

#[test]
fn lists_are_merged_by_the_keys_that_the_server_names() {
    fn walk(schemas: &Value, schema: &Value, kind: &str, parent: &str, found: &mut usize) {
        let reference = schema["$ref"]
            .as_str()
            .or(schema["allOf"][0]["$ref"].as_str());
        let schema = reference.map_or(schema, |path| &schemas[path.rsplit('/').next().unwrap()]);
        for (field, own) in schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, _)| *field != "status")
        {
            if own["type"] != "array" {
                walk(schemas, own, kind, field, found);
                continue;
            }
            let merges = own["x-kubernetes-patch-strategy"]
                .as_str()
                .is_some_and(|strategy| strategy.contains("merge"));
            let key = merges.then(|| own["x-kubernetes-patch-merge-key"].as_str().unwrap_or(""));
            assert_eq!(
                halfhalt::tools::kube::merge_key(kind, parent, field),
                key,
                "{kind}: {parent}.{field}"
            );
            if merges {
                *found += 1;
                walk(schemas, &own["items"], kind, field, found);
            }
        }
    }
    let (namespace, mut found) = (Namespace::new(""), 0);
    let index: Value = serde_json::from_str(&namespace.kubectl("get --raw /openapi/v3")).unwrap();
    for path in index["paths"].as_object().unwrap().keys().filter(|path| {
        path.starts_with("api")
            && path.contains("/v")
            && !path.contains("apiextensions")
            && path.matches('.').count() < 4
            && (!path.contains('.') || path.contains(".k8s.io/") && !path.contains("x-k8s"))
    }) {
        let document: Value =
            serde_json::from_str(&namespace.kubectl(&format!("get --raw /openapi/v3/{path}")))
                .unwrap();
        let schemas = &document["components"]["schemas"];
        for (_, schema) in schemas
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| name.starts_with("io.k8s.api."))
        {
            let kind = schema["x-kubernetes-group-version-kind"][0]["kind"].as_str();
            if let Some(kind) =
                kind.filter(|kind| !kind.ends_with("List") && *kind != "ComponentStatus")
            {
                walk(schemas, schema, kind, "", &mut found);
            }
        }
    }
    assert!(found > 200, "{found}");
}

#[test]
fn an_object_whose_annotation_holds_a_version_is_mended() {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "1"}});
    let (namespace, mut damaged) = (Namespace::new(&map.to_string()), map.clone());
    damaged["metadata"]["resourceVersion"] = "1".into();
    let patch = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": damaged.to_string()}}});
    namespace.kubectl(&format!("patch cm c -p '{patch}'"));
    let site = namespace.site("modifying = 'allow'");
    apply(&mut site.client(), "", &map).is("ran");
    namespace
        .feed("apply -f -", &map.to_string())
        .has("unchanged");
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let (manifest, namespace) = (
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: x, a: z}}",
        Namespace::new(""),
    );
    let site = namespace.site("modifying = 'allow'");
    site.client()
        .call(
            "kubectl",
            json!({"command": "apply -f -", "stdin": manifest}),
        )
        .is("ran");
    namespace.feed("apply -f -", manifest).has("unchanged");
    // A commit that looks like a huge number must not be stored as `.inf`.
    let call = json!({"command": "apply -f -", "stdin": manifest.replace("a: z", "a: 12345e678")});
    site.client().call("kubectl", call).has("12345e678");
    assert_eq!(namespace.kubectl("get cm c -o jsonpath={.data.a}"), "z");
}

#[test]
fn a_second_port_of_the_same_number_replaces_nothing() {
    let service = |ports: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dns"}, "spec": {"clusterIP": "None", "ports": ports}});
    let [udp, tcp] = ["UDP", "TCP"]
        .map(|protocol| json!({"name": protocol.to_lowercase(), "port": 53, "protocol": protocol}));
    let namespace = Namespace::new(&service(json!([udp])).to_string());
    let site = namespace.site("modifying = 'allow'");
    for (ports, left) in [(json!([udp, tcp]), "UDP TCP"), (json!([tcp]), "TCP")] {
        apply(&mut site.client(), "", &service(ports)).is("ran");
        assert_eq!(
            namespace.kubectl("get svc dns -o jsonpath={..protocol}"),
            left
        );
    }
}
