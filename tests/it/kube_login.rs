//! Reaching a cluster by the kubeconfigs that kubectl takes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::services::{Namespace, lab};
use crate::support::*;

fn configure(site: &Site, namespace: &Namespace, cluster: Value, user: Value) {
    let mut config: Value =
        serde_json::from_str(&namespace.kubectl("config view --raw -o json")).unwrap();
    json_patch::merge(&mut config["clusters"][0]["cluster"], &cluster);
    config["users"][0]["user"] = user;
    site.write("../kubeconfig", config.to_string());
}

/// Returns what halfhalt said, once that has fared as kubectl has.
fn as_kubectl(site: &Site) -> Reply {
    let mut control = Command::new("kubectl");
    control.args([
        "--kubeconfig",
        "../kubeconfig",
        "--cache-dir",
        "../cache",
        "auth",
        "whoami",
        "-o",
        "jsonpath={.status.userInfo.username}",
    ]);
    let control = control.current_dir(&site.workspace).output().unwrap();
    let reply = site
        .client()
        .kubectl("auth whoami")
        .is(if control.status.success() {
            "ran"
        } else {
            "failed"
        });
    reply.has(&String::from_utf8_lossy(&control.stdout))
}

/// A SOCKS5 or HTTP proxy that leads only to the API server, and counts its clients.
fn proxy() -> (u16, Arc<AtomicUsize>) {
    let (listener, count) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let (port, counted) = (listener.local_addr().unwrap().port(), count.clone());
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut said = [0; 1000];
            assert!(near.read(&mut said).unwrap() > 0);
            if said[0] == 5 {
                near.write_all(&[5, 0])
                    .and_then(|()| near.read(&mut said))
                    .unwrap();
                near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            } else {
                near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            }
            counted.fetch_add(1, SeqCst);
            let far =
                TcpStream::connect(lab("LAB_KUBE_URL").trim_start_matches("https://")).unwrap();
            for (mut from, mut to) in [
                (near.try_clone().unwrap(), far.try_clone().unwrap()),
                (far, near),
            ] {
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to)
                        .and_then(|_| to.shutdown(std::net::Shutdown::Write))
                });
            }
        }
    });
    (port, count)
}

#[test]
fn a_proxy_url_is_used_even_for_a_server_on_loopback() {
    let (namespace, (port, count)) = (Namespace::new(""), proxy());
    let mut site = namespace.site("");
    site.env.push(("NO_PROXY".into(), "127.0.0.1".into()));
    for scheme in ["socks5", "http"] {
        let cluster = json!({"server": "https://127.0.0.1:1", "proxy-url": format!("{scheme}://127.0.0.1:{port}")});
        configure(
            &site,
            &namespace,
            cluster,
            json!({"token": lab("LAB_KUBE_TOKEN")}),
        );
        let before = count.load(SeqCst);
        as_kubectl(&site).is("ran").has("admin");
        assert!(count.load(SeqCst) >= before + 2);
    }
}

#[test]
fn an_old_client_certificate_and_a_token_file_work() {
    let (namespace, ca) = (Namespace::new(""), lab("LAB_KUBE_CLIENT_CA"));
    let site = namespace.site("");
    site.sh(&format!(
        "cd ..; /usr/bin/openssl req -new -newkey rsa:2048 -nodes -keyout me.key -out request -subj /CN=old-timer
         /usr/bin/openssl x509 -req -in request -CA {ca}.crt -CAkey {ca}.key -set_serial 7 -out me.crt; openssl x509 -in me.crt -text | grep -q 'Version: 1'"
    ));
    configure(
        &site,
        &namespace,
        json!({}),
        json!({"client-certificate": "me.crt", "client-key": "me.key"}),
    );
    as_kubectl(&site).is("ran").has("old-timer");
    configure(
        &site,
        &namespace,
        json!({}),
        json!({"client-certificate-data": site.sh("base64 -w0 ../me.crt"), "client-key-data": site.sh("base64 -w0 ../me.key")}),
    );
    as_kubectl(&site).is("ran").has("old-timer");

    site.write("../token", lab("LAB_KUBE_TOKEN") + "\r\n");
    configure(&site, &namespace, json!({}), json!({"tokenFile": "token"}));
    as_kubectl(&site).is("ran").has("admin");
    let mut client = site.client();
    client.kubectl("get cm").is("ran");
    site.write("../token", namespace.kubectl("create token default"));
    client.kubectl("auth whoami").has(":default");
}

#[test]
fn a_credential_plugin_that_fails_is_named_and_its_output_is_not_shown() {
    let namespace = Namespace::new("");
    let site = namespace.site("");
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": lab("LAB_KUBE_TOKEN")}});
    for (command, script, said) in [
        ("sh", format!("echo '{credential}'"), "admin"),
        (
            "no-such-plugin",
            String::new(),
            "plugin `no-such-plugin` is not installed",
        ),
        (
            "sh",
            "echo hidden; echo hidden >&2; exit 3".into(),
            "plugin failed with exit status 3",
        ),
        (
            "sh",
            "echo '{\"status\": \"hidden'".into(),
            "plugin gave no valid credential",
        ),
    ] {
        let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["-c", script], "interactiveMode": "Never"});
        configure(&site, &namespace, json!({}), json!({"exec": plugin}));
        as_kubectl(&site)
            .has(said)
            .lacks("hidden")
            .lacks("104, 105");
    }
}

#[test]
fn a_request_that_is_throttled_is_sent_again_when_the_server_says() {
    let (namespace, listener) = (
        Namespace::new(""),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let site = namespace.site("");
    configure(
        &site,
        &namespace,
        json!({"server": format!("http://{}", listener.local_addr().unwrap())}),
        json!({}),
    );
    let mut client = site.client();
    let (call, mut arrivals) = (
        client.begin("kubectl", json!({"command": "auth whoami"})),
        Vec::new(),
    );
    for answer in ["429 Too Many Requests\r\nRetry-After: 1", "503 Unavailable"] {
        let mut stream = listener.accept().unwrap().0;
        assert!(stream.read(&mut [0; 4000]).unwrap() > 0);
        arrivals.push(std::time::Instant::now());
        write!(
            stream,
            "HTTP/1.1 {answer}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        )
        .unwrap();
    }
    client.finish(call).is("failed").has("503");
    assert!((arrivals[1] - arrivals[0]).as_millis() >= 1000);
}
