//! Hosts that plain ssh reaches, with ssh itself as the control.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::support::services::Sshd;
use crate::support::*;

fn ssh_gets_in(sshd: &Sshd) -> bool {
    let mut ssh = Command::new("ssh");
    ssh.args(["-F", "config", "-o", "BatchMode=yes", "box", "true"])
        .env_remove("SSH_AUTH_SOCK")
        .stderr(Stdio::null());
    ssh.current_dir(&sshd.folder)
        .stdin(Stdio::null())
        .status()
        .unwrap()
        .success()
}

fn ours(sshd: &Sshd) -> Reply {
    Site::new(&sshd.policy()).client().ssh("echo in")
}

#[test]
fn algorithms_and_revocations_are_those_of_the_host_and_the_config() {
    let rsa = "ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; sed -i 's|/host$|/rsa|' sshd_config; echo \"[127.0.0.1]:$port $(cat rsa.pub)\" >known_hosts";
    let revoke = "echo \"RevokedHostKeys $PWD/revoked\" >>config";
    for (host, config, prepare, is_reached, said) in [
        ("KexAlgorithms ecdh-sha2-nistp256", "", "", true, "in\n"),
        ("KexAlgorithms ecdh-sha2-nistp521", "", "", true, "in\n"),
        (
            "KexAlgorithms diffie-hellman-group16-sha512",
            "",
            "",
            true,
            "in\n",
        ),
        (
            "KexAlgorithms sntrup761x25519-sha512@openssh.com",
            "",
            "",
            true,
            "in\n",
        ),
        ("Ciphers aes128-gcm@openssh.com", "", "", true, "in\n"),
        (
            "Ciphers aes128-gcm@openssh.com\nMACs umac-128-etm@openssh.com",
            "",
            "",
            true,
            "in\n",
        ),
        ("Ciphers aes128-ctr\nMACs hmac-sha1", "", "", true, "in\n"),
        (
            "Ciphers aes128-ctr\nMACs umac-128-etm@openssh.com",
            "",
            "",
            true,
            "the host offers only umac-128-etm@openssh.com",
        ),
        (
            "Ciphers aes256-cbc",
            "",
            "",
            false,
            "the host offers only aes256-cbc",
        ),
        (
            "Ciphers aes256-cbc\nKexAlgorithms diffie-hellman-group14-sha1",
            "Ciphers +aes256-cbc\nKexAlgorithms +diffie-hellman-group14-sha1",
            "",
            true,
            "in\n",
        ),
        (
            "Ciphers aes256-ctr",
            "Ciphers -aes256-ctr",
            "",
            false,
            "the host offers only aes256-ctr",
        ),
        (
            "HostKeyAlgorithms ssh-rsa",
            "",
            rsa,
            false,
            "the host offers only ssh-rsa",
        ),
        (
            "HostKeyAlgorithms ssh-rsa",
            "HostKeyAlgorithms +ssh-rsa",
            rsa,
            true,
            "in\n",
        ),
        (
            "",
            "PubkeyAcceptedAlgorithms rsa-sha2-512",
            "",
            false,
            "rules out ssh-ed25519",
        ),
        (
            "",
            "",
            &format!("{revoke}; cp client.pub revoked"),
            true,
            "in\n",
        ),
        (
            "",
            "",
            &format!("{revoke}; cat client.pub host.pub >revoked"),
            false,
            "is revoked in",
        ),
        (
            "",
            "",
            &format!("{revoke}; ssh-keygen -q -k -f revoked client.pub"),
            true,
            "in\n",
        ),
        (
            "",
            "",
            &format!("{revoke}; ssh-keygen -q -k -f revoked host.pub"),
            false,
            "is revoked in",
        ),
        ("", "", revoke, false, "cannot be checked against"),
    ] {
        let sshd = Sshd::new(&format!(
            "echo '{host}' >>sshd_config; echo '{config}' >>config; {prepare}"
        ));
        assert_eq!(ssh_gets_in(&sshd), is_reached, "{host} {config} {prepare}");
        let reply = ours(&sshd);
        assert!(
            reply.text.contains(said),
            "{host} {config} {prepare}: {}",
            reply.text
        );
    }
}

#[test]
fn the_configured_key_goes_first_and_a_certificate_may_lie_apart_from_its_key() {
    let certify = "ssh-keygen -q -t ed25519 -N '' -f ca; : >authorized; echo \"TrustedUserCAKeys $PWD/ca.pub\" >>sshd_config
                   ssh-keygen -q -s ca -I me -n $(id -un) client.pub; mv client-cert.pub signed; echo \"CertificateFile $PWD/signed\" >>config";
    let rsa = format!("rm client*; ssh-keygen -q -t rsa -b 2048 -N '' -f client; {certify}");
    for (prepare, afterwards) in [
        ("", "rm client"),
        (
            "",
            "ssh-keygen -q -p -N passphrase -f client; rm client.pub",
        ),
        ("sed -i 's|/client$|/client.pub|' config", "rm client"),
        (certify, "ssh-add -q -D"),
        (certify, "rm client"),
        (&rsa, "ssh-add -q -D"),
        (&rsa, "rm client"),
    ] {
        let sshd = Sshd::new(&format!(
            "echo 'MaxAuthTries 3' >>sshd_config; echo \"IdentityAgent $PWD/agent\" >>config; {prepare}"
        ));
        let _agent = Running(
            Command::new("ssh-agent")
                .arg("-Da")
                .arg(sshd.folder.join("agent"))
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually(|| sshd.folder.join("agent").exists());
        sshd.sh(&format!("export SSH_AUTH_SOCK=agent; for n in 1 2 3 4 5 6 7; do ssh-keygen -q -t ed25519 -N '' -f other$n; done; ssh-add -q other? client; {afterwards}"));
        assert!(ssh_gets_in(&sshd), "{prepare}; {afterwards}");
        let reply = ours(&sshd);
        assert_eq!(
            reply.outcome, "ran",
            "{prepare}; {afterwards}: {}",
            reply.text
        );
    }
}

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts
        .iter()
        .flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat())
        .collect()
}

/// An agent that signs as a FIDO key does. Before that one, it lists a key of a kind that nobody knows.
fn serve_hardware_key(listener: UnixListener) -> String {
    const KIND: &[u8] = b"sk-ssh-ed25519@openssh.com";
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let public = strings(&[KIND, pair.public_key().as_ref(), b"ssh:"]);
    let line = format!(
        "sk-ssh-ed25519@openssh.com {}",
        base64::Engine::encode(&base64::engine::general_purpose::STANDARD, &public)
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut length = [0; 4];
            while stream.read_exact(&mut length).is_ok() {
                let mut request = vec![0; u32::from_be_bytes(length) as usize];
                stream.read_exact(&mut request).unwrap();
                let answer = match request[0] {
                    11 => [
                        &[12, 0, 0, 0, 2],
                        strings(&[&strings(&[b"ssh-novel", b"x"]), b"", &public, b""]).as_slice(),
                    ]
                    .concat(),
                    13 => {
                        let sha = |bytes: &[u8]| ring::digest::digest(&ring::digest::SHA256, bytes);
                        let (data, touched_once) = (
                            &request[9 + public.len()..request.len() - 4],
                            [1, 0, 0, 0, 1],
                        );
                        let signature = pair.sign(
                            &[sha(b"ssh:").as_ref(), &touched_once, sha(data).as_ref()].concat(),
                        );
                        [
                            vec![14],
                            strings(&[&[
                                strings(&[KIND, signature.as_ref()]),
                                touched_once.into(),
                            ]
                            .concat()]),
                        ]
                        .concat()
                    }
                    _ => vec![5],
                };
                stream.write_all(&strings(&[&answer])).unwrap();
            }
        }
    });
    line
}

#[test]
fn a_hardware_key_in_the_agent_signs() {
    for identity in [
        "sed -i /IdentityFile/d config",
        "rm client; cp authorized client.pub; echo 'IdentitiesOnly yes' >>config",
    ] {
        let sshd = Sshd::new("echo \"IdentityAgent $PWD/agent\" >>config");
        let key = serve_hardware_key(UnixListener::bind(sshd.folder.join("agent")).unwrap());
        sshd.sh(&format!(
            "echo '{key}' >authorized; {identity}; echo \"IdentityFile $PWD/none\" >>config"
        ));
        assert!(ssh_gets_in(&sshd));
        ours(&sshd).is("ran");
    }
}

#[test]
fn one_session_for_each_connection_is_enough() {
    let sshd = Sshd::new("echo 'MaxSessions 1' >>sshd_config; echo a >data/f");
    let site = Site::new(&format!("{}modifying = 'allow'", sshd.policy()));
    let mut client = site.client();
    assert!(ssh_gets_in(&sshd));
    for number in 0..8 {
        client
            .ssh(&format!("cat {}; echo {number}", sshd.data("f")))
            .is("ran");
    }
    client
        .call(
            "edit_file",
            json!({"target": "box", "path": sshd.data("f"), "old": "a", "new": "b"}),
        )
        .is("ran");
    assert_eq!(sshd.sh("grep -c 'Accepted publickey' log"), "2\n");
    let calls: Vec<u64> = (0..4)
        .map(|number| client.begin("ssh_exec", json!({"command": format!("sleep 0.5{number}")})))
        .collect();
    calls
        .into_iter()
        .for_each(|call| drop(client.finish(call).is("ran")));
    client
        .call(
            "ssh_exec",
            json!({"command": "sleep 173.1 | cat", "timeout_seconds": 1}),
        )
        .is("failed");
    eventually(|| !is_running("^sleep 173.1"));
}
