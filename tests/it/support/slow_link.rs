//! A loopback proxy that delays each direction by 30 ms, and counts round trips.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::services::{Database, Sshd, lab};
use super::{Client, Site, UNLIMITED, json};

const DELAY: Duration = Duration::from_millis(30);

pub struct SlowLink {
    pub port: u16,
    trips: Arc<AtomicUsize>,
}

fn carry(
    mut source: TcpStream,
    mut sink: TcpStream,
    on_read: impl Fn() + Send + 'static,
    on_write: impl Fn() + Send + 'static,
) {
    sink.set_nodelay(true).unwrap();
    let (line, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 65_536];
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            on_read();
            let _ = line.send((Instant::now() + DELAY, buffer[..length].into()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in arrivals {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            on_write();
            let _ = sink.write_all(&bytes);
        }
        sink.shutdown(Shutdown::Write)
    });
}

impl SlowLink {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            trips: Arc::default(),
        };
        let trips = link.trips.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
                let (trips, answered) = (trips.clone(), Arc::new(AtomicBool::new(true)));
                let was_answered = answered.clone();
                let count =
                    move || _ = trips.fetch_add(was_answered.swap(false, SeqCst).into(), SeqCst);
                carry(
                    near.try_clone().unwrap(),
                    far.try_clone().unwrap(),
                    count,
                    || {},
                );
                carry(far, near, || {}, move || answered.store(true, SeqCst));
            }
        });
        link
    }

    /// How often the client spoke after it had heard an answer.
    pub fn trips_of(&self, work: impl FnOnce()) -> usize {
        let before = self.trips.load(SeqCst);
        work();
        self.trips.load(SeqCst) - before
    }
}

/// For each kind of SQL call on a warm connection: its name, and its round trips the first time and after that. A
/// change counts with its preview and its approval. Another connection commits before each call.
pub fn sql_round_trips() -> Vec<(&'static str, usize, usize)> {
    let children: String = (0..12).map(|n| format!("create table c{n} (id serial primary key, t int references t on delete cascade); insert into c{n} (t) select id from t;")).collect();
    let database = Database::new(&format!(
        "create table t (id int primary key, n int); insert into t select n, 0 from generate_series(1, 99) n; create table u (like t including all); insert into u table t; create table noise (); {children}"
    ));
    let (port, link) = (
        lab("LAB_PG_PORT"),
        SlowLink::to(lab("LAB_PG_PORT").parse().unwrap()),
    );
    let site = Site::new(&format!(
        "{UNLIMITED}{}",
        database
            .policy()
            .replace(&format!(":{port}/"), &format!(":{}/", link.port))
    ));
    let mut client = site.client();
    client.sql("select 1").is("ran");
    let mut measure = |name, sql: &dyn Fn(usize) -> String| {
        let trips = |client: &mut Client, round| {
            database.psql("insert into noise default values");
            link.trips_of(|| {
                let reply = client.sql(&sql(round));
                if reply.outcome == "held" {
                    site.approve(client, &reply)
                } else {
                    reply
                }
                .is("ran");
            })
        };
        (
            name,
            trips(&mut client, 1),
            trips(&mut client, 2).min(trips(&mut client, 3)),
        )
    };
    vec![
        measure("a repeated kind of read", &|round| {
            format!("select * from t where id = {round}")
        }),
        measure("an UPDATE of one row", &|round| {
            format!("update t set n = n + 1 where id = {round}")
        }),
        measure("eight UPDATEs in one call", &|round| {
            (1..=8)
                .map(|id| format!("update u set n = {round} where id = {id};"))
                .collect()
        }),
        measure("a DELETE that cascades to 12 tables", &|round| {
            format!("delete from t where id = {round}")
        }),
    ]
}

/// The round trips of an edit on a host on a warm connection, with its preview and approval.
pub fn remote_edit_round_trips() -> usize {
    let sshd = Sshd::new(
        "echo 0 >data/f; sed -i 's/^[^ ]*/box/' known_hosts; echo 'HostKeyAlias box' >>config",
    );
    let link = SlowLink::to(sshd.port);
    sshd.sh(&format!("sed -i 's/^Port .*/Port {}/' config", link.port));
    let site = Site::new(&sshd.policy());
    let mut client = site.client();
    client.ssh("uptime").is("ran");
    let edit = |round: usize| {
        link.trips_of(|| {
            let held = client.call("edit_file", json!({"target": "box", "path": sshd.data("f"), "old": round.to_string(), "new": (round + 1).to_string()}));
            site.approve(&mut client, &held).is("ran");
        })
    };
    (0..3).map(edit).min().unwrap()
}
