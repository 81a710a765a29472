//! Connection settings as libpq reads them: a URL or keywords, then a service, then `PG*` variables, then the password file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{ChannelBinding, Config, SslMode, SslNegotiation};

use crate::effect::text::read_text;
use crate::platform::account;
use crate::policy::expand_home;

const KEYS: [(&str, &str); 18] = [
    ("service", "PGSERVICE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];
/// These change nothing that matters here.
const IGNORED: &str = "keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout client_encoding gssencmode fallback_application_name sslcompression sslsni load_balance_hosts";

#[derive(Clone, Default)]
pub struct ConnInfo(BTreeMap<String, String>);

fn from_url(rest: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // People leave `@`, `/` and `?` in passwords unescaped, so the last `@` before the options ends them.
    let options_start = rest.match_indices('?').map(|(at, _)| at).find(|at| {
        rest.split_at(at + 1)
            .1
            .split_once('=')
            .is_some_and(|(key, _)| key.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
    });
    let (address, query) = rest.split_at(options_start.unwrap_or(rest.len()));
    let (login, address) = address.rsplit_once('@').unwrap_or(("", address));
    let ((user, password), (hosts, database)) = (
        login.split_once(':').unwrap_or((login, "")),
        address.split_once('/').unwrap_or((address, "")),
    );
    let split = |host| {
        str::rsplit_once(host, ':')
            .filter(|(_, port)| !port.contains(']'))
            .unwrap_or((host, ""))
    };
    let (names, ports): (Vec<&str>, Vec<&str>) = hosts
        .split(',')
        .map(split)
        .map(|(name, port)| (name.trim_matches(['[', ']']), port))
        .unzip();
    let (names, ports) = (names.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &names),
        ("port", &ports),
        ("dbname", database),
    ];
    let options = query
        .trim_start_matches('?')
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    parts
        .into_iter()
        .chain(options)
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}

fn from_keywords(mut text: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (is_quoted, mut value) = (rest.trim_start().starts_with('\''), String::new());
        let mut chars = rest.trim_start().get(usize::from(is_quoted)..)?.chars();
        while let Some(c) = chars.next().filter(|c| {
            if is_quoted {
                *c != '\''
            } else {
                !c.is_whitespace()
            }
        }) {
            value.push(if c == '\\' { chars.next()? } else { c });
        }
        pairs.push((
            Some(key.trim())
                .filter(|key| key.chars().all(|c| c.is_ascii_lowercase() || c == '_'))?
                .to_owned(),
            value,
        ));
        text = chars.as_str();
    }
    Some(pairs)
}

/// The fields of a line of the password file.
fn pgpass_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' if fields.len() < 4 => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            c => field.push(c),
        }
    }
    [fields, vec![field]].concat()
}

/// The settings of a service, from the user's file of them or else the system's.
fn from_service(name: &str) -> Result<Vec<(String, String)>, String> {
    for file in service_files() {
        let Ok(text) = read_text(&file) else { continue };
        let mut lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.by_ref().any(|line| line == format!("[{name}]")) {
            let pair = |line: &str| {
                line.split_once('=')
                    .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
            };
            let pairs: Option<Vec<_>> = lines
                .take_while(|line| !line.starts_with('['))
                .map(pair)
                .collect();
            return pairs.ok_or_else(|| {
                format!(
                    "the service `{name}` in {} has a line that is not `key=value`",
                    file.display()
                )
            });
        }
    }
    let files: Vec<String> = service_files()
        .iter()
        .map(|file| file.display().to_string())
        .collect();
    Err(format!(
        "the service `{name}` is not defined in {}",
        files.join(" or ")
    ))
}

pub fn service_files() -> [PathBuf; 2] {
    let own = std::env::var_os("PGSERVICEFILE")
        .map_or_else(|| expand_home(account::POSTGRES_SERVICES), PathBuf::from);
    // libpq has this folder built in, and Debian's is the usual one.
    let folder = std::env::var_os("PGSYSCONFDIR")
        .map_or_else(|| "/etc/postgresql-common".into(), PathBuf::from);
    [own, folder.join("pg_service.conf")]
}

impl ConnInfo {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let pairs = text
            .strip_prefix("postgresql://")
            .or(text.strip_prefix("postgres://"))
            .map(from_url)
            .or_else(|| from_keywords(text));
        let pairs =
            pairs.ok_or("the connection string is neither postgresql://user@host/database nor `key=value` words")?;
        let named = pairs
            .iter()
            .rfind(|(key, _)| key == "service")
            .map(|(_, name)| name.clone());
        let service = named
            .or_else(|| std::env::var("PGSERVICE").ok())
            .filter(|name| !name.is_empty());
        let pairs = [
            service.as_deref().map_or(Ok(Vec::new()), from_service)?,
            pairs,
        ]
        .concat();
        if let Some((key, _)) = pairs.iter().find(|(key, _)| {
            !KEYS.iter().any(|(known, _)| known == key)
                && !IGNORED.split(' ').any(|ignored| ignored == key)
        }) {
            return Err(format!(
                "the connection option `{key}` is not supported{}",
                crate::effect::text::suggestion(key, KEYS.map(|(key, _)| key))
            ));
        }
        let from_environment = KEYS
            .iter()
            .filter_map(|(key, variable)| Some(((*key).to_owned(), std::env::var(variable).ok()?)));
        Ok(Self(
            from_environment
                .chain(pairs)
                .filter(|(_, value)| !value.trim_matches(',').is_empty())
                .collect(),
        ))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn password_file(&self) -> PathBuf {
        expand_home(self.get("passfile").unwrap_or(account::POSTGRES_PASSWORDS))
    }

    pub fn tls_file(&self, key: &str, usual: &str) -> PathBuf {
        self.get(key).map_or_else(
            || expand_home(account::POSTGRES_CERTIFICATES).join(usual),
            expand_home,
        )
    }

    pub fn user(&self) -> String {
        self.get("user")
            .map(Into::into)
            .or_else(account::user_name)
            .unwrap_or_else(|| "postgres".into())
    }

    pub fn database(&self) -> String {
        self.get("dbname").map_or_else(|| self.user(), Into::into)
    }

    pub fn endpoint(&self) -> String {
        format!(
            "{}:{}",
            self.get("host").unwrap_or("localhost"),
            self.get("port").unwrap_or("5432")
        )
    }

    /// The same settings for each of the hosts. One port stands for all.
    pub fn hosts(&self) -> Result<Vec<Self>, String> {
        let listed = |key| {
            self.get(key)
                .map_or(Vec::new(), |list| list.split(',').collect())
        };
        let mut hosts =
            vec![self.clone(); listed("host").len().max(listed("hostaddr").len()).max(1)];
        for key in ["host", "hostaddr", "port"] {
            let values = listed(key);
            if values.len() != hosts.len() && values.len() > usize::from(key == "port") {
                return Err(format!(
                    "the connection string gives {} values of `{key}` for {} hosts",
                    values.len(),
                    hosts.len()
                ));
            }
            for (host, value) in hosts.iter_mut().zip(values) {
                host.0.insert(key.into(), value.into());
                host.0.retain(|_, value| !value.is_empty());
            }
        }
        Ok(hosts)
    }

    pub fn connect_seconds(&self) -> u64 {
        self.get("connect_timeout")
            .and_then(|seconds| seconds.parse().ok())
            .filter(|seconds| *seconds > 0)
            .unwrap_or(10)
    }

    /// All that decides where a statement lands. `options` can set the role or the search path.
    pub fn address(&self) -> String {
        let mut address = format!("{}@{}/{}", self.user(), self.endpoint(), self.database());
        for key in ["hostaddr", "options", "target_session_attrs"] {
            address.extend(self.get(key).map(|value| format!(" {key}={value}")));
        }
        address
    }

    pub fn password(&self) -> Option<String> {
        let from_file = || {
            let host = self
                .get("host")
                .or(self.get("hostaddr"))
                .filter(|host| !host.starts_with('/'))
                .unwrap_or("localhost");
            let wanted = [
                host,
                self.get("port").unwrap_or("5432"),
                &self.database(),
                &self.user(),
            ]
            .map(str::to_owned);
            let text = read_text(&self.password_file()).ok()?;
            let fits = |fields: &Vec<String>| {
                fields.len() == 5
                    && fields
                        .iter()
                        .zip(&wanted)
                        .all(|(field, wanted)| field == "*" || field == wanted)
            };
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .map(pgpass_fields)
                .find(fits)?
                .pop()
        };
        self.get("password").map(Into::into).or_else(from_file)
    }

    pub fn ssl_mode(&self) -> &str {
        self.get("sslmode")
            .unwrap_or(if self.get("sslrootcert") == Some("system") {
                "verify-full"
            } else {
                "prefer"
            })
    }

    /// For one of [`Self::hosts`].
    pub fn config(&self) -> Result<Config, String> {
        let odd = |key: &str| {
            format!(
                "`{key}={}` is not supported; see libpq's manual for its values",
                self.get(key).unwrap_or_default()
            )
        };
        let mut config = Config::new();
        config
            .user(self.user())
            .dbname(self.database())
            .application_name(self.get("application_name").unwrap_or("halfhalt"))
            .keepalives_idle(std::time::Duration::from_secs(30));
        config.host(
            self.get("host")
                .or(self.get("hostaddr"))
                .unwrap_or(account::usual_postgres_host()),
        );
        if let Some(address) = self.get("hostaddr") {
            config.hostaddr(address.parse().map_err(|_| odd("hostaddr"))?);
        }
        config.port(
            self.get("port")
                .unwrap_or("5432")
                .parse()
                .map_err(|_| "the port in the connection string is not a number")?,
        );
        self.password().map(|password| config.password(password));
        self.get("options").map(|options| config.options(options));
        let is_socket = self.get("hostaddr").is_none()
            && self
                .get("host")
                .unwrap_or(account::usual_postgres_host())
                .starts_with('/');
        config.ssl_mode(match self.ssl_mode() {
            "disable" => SslMode::Disable,
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" if is_socket => {
                SslMode::Disable
            }
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err(odd("sslmode")),
        });
        config.ssl_negotiation(if self.get("sslnegotiation") == Some("direct") {
            SslNegotiation::Direct
        } else {
            SslNegotiation::Postgres
        });
        config.channel_binding(match self.get("channel_binding") {
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("disable") => ChannelBinding::Disable,
            Some("require") => ChannelBinding::Require,
            Some(_) => return Err(odd("channel_binding")),
        });
        Ok(config)
    }
}
