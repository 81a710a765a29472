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
