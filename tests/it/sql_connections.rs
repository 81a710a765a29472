use std::process::{Command, Stdio};

use crate::support::services::{Database, await_port, free_port, lab};
use crate::support::*;

/// PostgreSQL and PgBouncer refuse to run as root.
fn unprivileged() -> &'static str {
    if is_root() {
        "setpriv --reuid=postgres --regid=postgres --init-groups"
    } else {
        "env"
    }
}

/// A server of the test's own, with a password and TLS.
struct Server(Site, u16);

impl Server {
    fn control(&self, action: &str) {
        self.0.sh(&format!("{} pg_ctl -D pg/data -l pg/log -m immediate -w -o '-h 127.0.0.1 -p {} -k /tmp -c ssl=on -c fsync=off' {action}", unprivileged(), self.1));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control("stop");
    }
}

#[test]
fn it_connects_as_libpq_would_and_recovers_from_a_restart() {
    let (site, port) = (Site::new(""), free_port());
    site.sh(&format!(
        "mkdir -m 777 pg; echo 'p@ss/w:rd' >password; {0} initdb -D pg/data -U me -A scram-sha-256 --pwfile password --no-sync
         for ca in ca other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $ca.key -out $ca.crt -subj /CN=$ca; done
         openssl req -x509 -CA ca.crt -CAkey ca.key -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.crt -subj /CN=db -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
         chmod 644 server.key; {0} install -m 600 server.* pg/data; printf 'other:*:*:*:no\\r\\n127.0.0.1:*:*:me:p@ss/w\\\\:rd\\r\\n' >../home/.pgpass",
        unprivileged()
    ));
    let server = Server(site, port);
    server.control("start");
    let (ca, at) = (
        server.0.workspace.join("ca.crt").display().to_string(),
        format!("{port}/postgres"),
    );
    let cases = [
        (
            format!("postgres://me:p%40ss%2Fw%3Ard@localhost:{at}?sslmode=disable"),
            "ssl\nf",
        ),
        (
            format!("postgresql://me:p@ss/w:rd@localhost:{at}"),
            "ssl\nt",
        ),
        (
            format!("postgresql://me@127.0.0.1:{at}?sslmode=require"),
            "ssl\nt",
        ),
        (
            format!(
                "host=127.0.0.1,127.0.0.1 port=1,{port} user=me dbname = postgres password='p@ss/w:rd'"
            ),
            "ssl\nt",
        ),
        (
            format!(
                "postgresql://me:p%40ss%2Fw%3Ard@localhost:{at}?sslmode=verify-full&sslrootcert={ca}"
            ),
            "ssl\nt",
        ),
        (
            format!("postgresql://me@127.0.0.1:{at}?sslmode=verify-ca&sslrootcert={ca}"),
            "ssl\nt",
        ),
        (
            format!("postgresql://me@127.0.0.1:{at}?sslmode=verify-full&sslrootcert={ca}"),
            "not valid for name",
        ),
        (
            format!(
                "postgresql://me@127.0.0.1:{at}?sslmode=verify-ca&sslrootcert={}",
                ca.replace("ca.crt", "other.crt")
            ),
            "UnknownIssuer",
        ),
        (
            format!("postgresql://me:wrong-word@localhost:{at}"),
            "password authentication failed",
        ),
    ];
    let query = "select ssl, 'p@ss/w' || ':rd' from pg_stat_ssl where pid = pg_backend_pid()";
    for (url, expected) in cases {
        server
            .0
            .set_policy(&format!("[postgres.db]\nurl = \"{url}\""));
        server
            .0
            .client()
            .sql(query)
            .lacks("p@ss/w:rd")
            .lacks("wrong-word")
            .text
            .replace("\t?column?", "")
            .has(expected);
    }
    server.0.set_policy("[postgres.db]\nurl_env = 'DB'");
    let variables = [
        ("DB", "postgresql:///postgres"),
        ("PGHOST", "localhost"),
        ("PGPORT", &port.to_string()),
        ("PGUSER", "me"),
        ("PGPASSWORD", "p@ss/w:rd"),
    ];
    let mut client = Client::start(server.0.command(&["serve"]).envs(variables), false);
    client.sql("select 1").is("ran");
    server.control("restart");
    client.sql("select 2").is("ran");
    run(server.0.command(&["doctor"]).envs(variables), "")
        .ok()
        .has("more rights than an agent needs");
}

#[test]
fn it_works_through_pgbouncer_in_transaction_mode_and_with_several_databases() {
    let (database, other, port) = (
        Database::new("create table t (id int primary key)"),
        Database::new("create table elsewhere (id int)"),
        free_port(),
    );
    let site = Site::new(&format!(
        "{}[postgres.pooled]\nurl = 'postgresql://postgres@127.0.0.1:{port}/{}'\nmodifying = 'allow'\nworld-affecting = 'allow'",
        other.policy(),
        database.name
    ));
    site.write("users", "\"postgres\" \"\"\n");
    site.write("ini", format!("[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n", lab("LAB_PG_PORT")));
    let _bouncer = Running(
        Command::new("sh")
            .args(["-c", &format!("exec {} pgbouncer ini", unprivileged())])
            .current_dir(&site.workspace)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    await_port(port);
    let (mut client, pooled) = (
        site.client(),
        |sql: String| json!({"target": "pooled", "sql": sql}),
    );
    let ids: Vec<u64> = (0..20)
        .flat_map(|number| {
            [
                format!("insert into t values ({number}) returning id"),
                format!("select count(*) + {number} from t"),
            ]
        })
        .map(|sql| client.begin("sql_query", pooled(sql)))
        .collect();
    ids.into_iter()
        .for_each(|id| drop(client.finish(id).is("ran")));
    client
        .call(
            "sql_query",
            pooled("set search_path = nowhere; select 1".into()),
        )
        .is("ran");
    site.undo().ok();
    let pooled_database = Database {
        url: format!("postgresql://postgres@127.0.0.1:{port}/{}", database.name),
        name: String::new(),
    };
    assert_eq!(
        pooled_database.psql("select count(*) from t; show statement_timeout"),
        "19\n0"
    );
    client.sql("select 1").is("failed").has("db, pooled");
    client
        .call(
            "sql_query",
            json!({"target": "db", "sql": "table elsewhere"}),
        )
        .is("ran");
}

/// A server whose certificate is of version 1, with its name only in CN, as PostgreSQL's manual long had it made.
fn old_server(settings: &str) -> Server {
    let (site, port) = (Site::new(""), free_port());
    site.sh(&format!(
        "mkdir -m 777 pg; echo word-of-entry >password; {0} initdb -D pg/data -U me -A scram-sha-256 --pwfile password --no-sync
         for ca in ca other; do /usr/bin/openssl req -x509 -newkey rsa:2048 -nodes -keyout $ca.key -out $ca.crt -subj /CN=ca; done
         /usr/bin/openssl req -new -newkey rsa:2048 -nodes -keyout server.key -out request -subj /CN=localhost
         /usr/bin/openssl x509 -req -in request -CA ca.crt -CAkey ca.key -out server.crt; openssl x509 -in server.crt -text | grep -q 'Version: 1'
         chmod 644 server.key; {0} install -m 600 server.* pg/data; echo \"{settings}\" >>pg/data/postgresql.conf",
        unprivileged()
    ));
    let server = Server(site, port);
    server.control("start");
    server
}

#[test]
fn old_certificates_services_and_lists_of_hosts_work_as_in_psql() {
    let (modern, dated) = (
        old_server(""),
        old_server("ssl_max_protocol_version = 'TLSv1.2'\ndefault_transaction_read_only = on"),
    );
    let login = "user=me password=word-of-entry dbname=postgres";
    let at = |server: &Server, host: &str, more: &str| {
        format!(
            "{login} host={host} port={} {}",
            server.1,
            more.replace("CA", server.0.workspace.to_str().unwrap())
        )
    };
    let both = |attributes: &str| {
        format!(
            "{login} host=localhost,localhost,localhost port=1,{},{} target_session_attrs={attributes}",
            dated.1, modern.1
        )
    };
    modern.0.write("../home/.pg_service.conf", format!("# Ours\r\n[other]\r\nport=1\r\n[shop]\r\nhost=localhost\r\nport={}\r\nuser=me\r\npassword=word-of-entry\r\ndbname=postgres", dated.1));
    let mut cases = vec![
        "service=shop".to_owned(),
        format!("service=shop port={}", modern.1),
        "service=nosuch".into(),
        String::new(),
    ];
    cases.extend(
        [
            "any",
            "read-write",
            "read-only",
            "primary",
            "standby",
            "prefer-standby",
        ]
        .map(both),
    );
    for server in [&modern, &dated] {
        cases.extend([
            at(
                server,
                "localhost",
                "sslmode=require channel_binding=require",
            ),
            at(
                server,
                "localhost",
                "sslmode=disable channel_binding=require",
            ),
            at(
                server,
                "localhost",
                "sslmode=verify-full sslrootcert=CA/ca.crt",
            ),
            at(
                server,
                "127.0.0.1",
                "sslmode=verify-ca sslrootcert=CA/ca.crt",
            ),
            at(
                server,
                "127.0.0.1",
                "sslmode=verify-full sslrootcert=CA/ca.crt",
            ),
            at(
                server,
                "localhost",
                "sslmode=verify-ca sslrootcert=CA/other.crt",
            ),
        ]);
    }
    let (site, mut reached) = (&modern.0, 0);
    site.set_policy(&format!("{UNLIMITED}[postgres.db]\nurl_env = 'DB'"));
    // The psql of older servers lacks some of these options.
    let psql = sh(
        &site.workspace,
        "printf '%s\\n' /usr/lib/postgresql/*/bin/psql | sort -V | tail -n 1",
    );
    for case in &cases {
        let variables = [
            ("DB", case.as_str()),
            ("PGSERVICE", if case.is_empty() { "shop" } else { "" }),
        ]
        .into_iter()
        .filter(|(name, value)| *name == "DB" || !value.is_empty());
        let mut peer = Command::new(psql.trim());
        peer.env_clear()
            .env("HOME", site.workspace.join("../home"))
            .envs(variables.clone());
        let expected = peer
            .args(["-XAtw", "-c", "select inet_server_port()", case])
            .output()
            .unwrap();
        let reply = Client::start(site.command(&["serve"]).envs(variables), false)
            .sql("select inet_server_port()");
        assert_eq!(
            reply.outcome == "ran",
            expected.status.success(),
            "{case}: {}",
            reply.text
        );
        reply
            .has(String::from_utf8_lossy(&expected.stdout).trim())
            .lacks("word-of-entry");
        reached += usize::from(expected.status.success());
    }
    assert_eq!(reached, 14);
}

/// One who is in between can show the server's certificate, but cannot sign with its key.
#[test]
fn channel_binding_is_not_fooled_by_a_copy_of_the_certificate() {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use std::io::{Read, Write};

    let site = Site::new("");
    site.sh("for name in real other; do openssl req -x509 -newkey rsa:2048 -nodes -keyout $name.key -out $name.crt -subj /CN=localhost; done");
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        let provider = halfhalt::tools::web::crypto();
        let key = provider
            .key_provider
            .load_private_key(
                PrivateKeyDer::from_pem_file(site.workspace.join("other.key")).unwrap(),
            )
            .unwrap();
        let shown = rustls::sign::CertifiedKey::new(
            vec![CertificateDer::from_pem_file(site.workspace.join("real.crt")).unwrap()],
            key,
        );
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth();
        let config = config.with_cert_resolver(std::sync::Arc::new(
            rustls::sign::SingleCertAndKey::from(shown),
        ));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        site.set_policy(&format!("[postgres.db]\nurl = 'postgresql://me:word-of-entry@localhost:{}/db?sslmode=require&channel_binding=require'", listener.local_addr().unwrap().port()));
        let between = std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            socket
                .read_exact(&mut [0; 8])
                .and_then(|()| socket.write_all(b"S"))
                .unwrap();
            rustls::Stream::new(
                &mut rustls::ServerConnection::new(config.into()).unwrap(),
                &mut socket,
            )
            .read(&mut [0; 64])
        });
        site.client()
            .sql("select 1")
            .is("failed")
            .has("BadSignature");
        assert!(between.join().unwrap().is_err());
    }
}

#[test]
fn passwords_in_settings_and_in_other_sessions_are_masked() {
    let server = old_server(
        "shared_preload_libraries = 'pg_stat_statements'\nprimary_conninfo = 'host=a password=hidden1 user=b'",
    );
    let database = Database {
        url: format!(
            "postgresql://me:word-of-entry@localhost:{}/postgres",
            server.1
        ),
        name: String::new(),
    };
    database.psql("create extension pg_stat_statements; create role a password 'hidden2'; create view running as select query as text from pg_stat_activity");
    let other = Command::new("psql")
        .args([
            &database.url,
            "-Xq",
            "-c",
            "alter role a password 'hidden3'; select pg_sleep(600)",
        ])
        .stderr(Stdio::null())
        .spawn();
    let _other = Running(other.unwrap());
    eventually(|| {
        database.psql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "1"
    });
    server.0.set_policy(&database.policy());
    let mut client = server.0.client();
    for sql in [
        "show primary_conninfo",
        "select current_setting('primary_conninfo')",
        "select * from pg_settings where name ~ 'conninfo'",
        "select setting from pg_file_settings",
        "select * from pg_stat_activity",
        "select to_json(a) from pg_stat_activity a",
        "table running",
        "select query from pg_stat_get_activity(null)",
        "select query, calls from pg_stat_statements",
    ] {
        client
            .sql(sql)
            .is("ran")
            .has("[halfhalt:masked]")
            .lacks("hidden");
    }
    client.sql("show all").is("ran").lacks("hidden");
    client
        .sql("select reverse(query), substr(query, 20) from pg_stat_activity")
        .is("ran")
        .lacks("neddih")
        .lacks("hidden");
    client
        .sql("select reverse(current_setting('primary_' || 'conninfo'))")
        .is("held");
    client
        .sql("select current_setting('work_mem')::text")
        .is("ran");
    let held = client
        .sql("select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'");
    server
        .0
        .prompt(&held)
        .has("alter role a password")
        .lacks("hidden");
}
