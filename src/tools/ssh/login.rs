//! Offering a host the user's keys, in an order that gets in before its limit on attempts.

use std::path::PathBuf;
use std::sync::Arc;

use russh::client::{Handle, Handler};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::{AgentClient, AgentStream};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{self, Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use russh::{AgentAuthError, Signer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::config::Settings;
use crate::effect::text::read_text;
use crate::platform::channel;

/// Ways in that ssh has and halfhalt lacks: each setting, the value that turns it off, and its name.
const LACKING: [(&str, &str, &str); 3] = [
    (
        "pkcs11provider",
        "none",
        "PKCS11Provider (load it with `ssh-add -s`)",
    ),
    ("hostbasedauthentication", "no", "HostbasedAuthentication"),
    ("controlpath", "none", "sharing a connection by ControlPath"),
];

struct Agent {
    client: AgentClient<Box<dyn AgentStream + Send + Unpin>>,
    identities: Vec<AgentIdentity>,
}

/// An IdentityFile. The private key may be in the agent alone.
struct KeyFile {
    path: PathBuf,
    public: Option<KeyData>,
    private: Option<Arc<PrivateKey>>,
}

#[derive(PartialEq)]
struct Offer {
    key: KeyData,
    certificate: Option<Certificate>,
}

fn key_of(identity: &AgentIdentity) -> &KeyData {
    match identity {
        AgentIdentity::PublicKey { key, .. } => key.key_data(),
        AgentIdentity::Certificate { certificate, .. } => certificate.public_key(),
    }
}

impl Signer for Agent {
    type Error = AgentAuthError;

    /// A certificate from a file is signed for with the plain key that the agent holds.
    async fn auth_sign(
        &mut self,
        offered: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        let held = self
            .identities
            .iter()
            .find(|identity| key_of(identity) == key_of(offered))
            .unwrap_or(offered);
        Ok(self.client.sign_request(held, hash, data).await?)
    }
}

async fn agent(host: &Settings) -> Result<Option<Agent>, String> {
    let socket = match host.one("identityagent") {
        Some(variable) if variable.starts_with('$') => {
            std::env::var_os(variable.trim_matches(['$', '{', '}'])).map(Into::into)
        }
        Some(path) if path != "SSH_AUTH_SOCK" => host.paths("identityagent").pop(),
        _ if host.is_off("identityagent") => None,
        _ => channel::usual_ssh_agent(),
    };
    let Some(socket) = socket else {
        return Ok(None);
    };
    let unusable = |error: &dyn std::fmt::Display| {
        format!("the agent at {} cannot be used: {error}", socket.display())
    };
    let mut stream = channel::connect(&socket)
        .await
        .map_err(|error| unusable(&error))?;
    let identities = identities(&mut stream)
        .await
        .map_err(|error| unusable(&error))?;
    Ok(Some(Agent {
        client: AgentClient::connect(stream).dynamic(),
        identities,
    }))
}

/// The agent's keys. The library's own request fails as a whole if one of them is of a kind that it does not know.
async fn identities(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> std::io::Result<Vec<AgentIdentity>> {
    const REQUEST_IDENTITIES: [u8; 5] = [0, 0, 0, 1, 11];
    stream.write_all(&REQUEST_IDENTITIES).await?;
    let mut answer = vec![0; stream.read_u32().await?.min(1_000_000) as usize];
    stream.read_exact(&mut answer).await?;
    // After the message's type and a count, keys and comments take turns, each behind its length.
    let (mut rest, mut fields) = (answer.get(5..).unwrap_or_default(), Vec::new());
    while let Some((field, more)) = rest
        .split_first_chunk()
        .and_then(|(length, more)| more.split_at_checked(u32::from_be_bytes(*length) as usize))
    {
        fields.push(field);
        rest = more;
    }
    let identity = |bytes: &[u8]| {
        let certified =
            Certificate::from_bytes(bytes).map(|certificate| AgentIdentity::Certificate {
                certificate,
                comment: String::new(),
            });
        certified
            .or_else(|_| {
                keys::PublicKey::from_bytes(bytes).map(|key| AgentIdentity::PublicKey {
                    key,
                    comment: String::new(),
                })
            })
            .ok()
    };
    Ok(fields.into_iter().step_by(2).filter_map(identity).collect())
}

fn beside(path: &std::path::Path, ending: &str) -> PathBuf {
    format!("{}{ending}", path.display()).into()
}

fn key_file(path: PathBuf) -> KeyFile {
    let text = read_text(&path)
        .unwrap_or_else(|_| String::new())
        .replace("\r\n", "\n");
    let private = keys::decode_secret_key(&text, None).ok();
    // A locked key still shows its public half.
    let within = private
        .clone()
        .or_else(|| PrivateKey::from_openssh(&text).ok())
        .map(|key| key.public_key().clone());
    let public = within.or_else(|| {
        keys::load_public_key(&path)
            .or_else(|_| keys::load_public_key(beside(&path, ".pub")))
            .ok()
    });
    // For a hardware key, the file holds only a handle.
    let private = private
        .filter(|key| !key.algorithm().as_str().starts_with("sk-"))
        .map(Arc::new);
    KeyFile {
        public: public.map(|key| key.key_data().clone()),
        private,
        path,
    }
}

fn offers(host: &Settings, files: &[KeyFile], held: &[AgentIdentity]) -> Vec<Offer> {
    let is_held = |key: &KeyData| held.iter().any(|identity| key_of(identity) == key);
    let can_sign = |key: &KeyData| {
        is_held(key)
            || files
                .iter()
                .any(|file| file.public.as_ref() == Some(key) && file.private.is_some())
    };
    let certificate_files = host.paths("certificatefile").into_iter().chain(
        files
            .iter()
            .flat_map(|file| [beside(&file.path, "-cert.pub"), file.path.clone()]),
    );
    let certificates =
        certificate_files.filter_map(|path| keys::load_openssh_certificate(path).ok());
    let mut named: Vec<Offer> = certificates
        .map(|certificate| Offer {
            key: certificate.public_key().clone(),
            certificate: Some(certificate),
        })
        .collect();
    named.extend(files.iter().filter_map(|file| {
        Some(Offer {
            key: file.public.clone()?,
            certificate: None,
        })
    }));
    named.retain(|offer| can_sign(&offer.key));

    let (mut first, mut others) = (Vec::new(), Vec::new());
    for identity in held {
        let certificate = if let AgentIdentity::Certificate { certificate, .. } = identity {
            Some(certificate.clone())
        } else {
            None
        };
        let offer = Offer {
            key: key_of(identity).clone(),
            certificate,
        };
        match named.iter().any(|own| own.key == offer.key) {
            _ if named.contains(&offer) => {}
            true => first.push(offer),
            false => others.extend((host.one("identitiesonly") != Some("yes")).then_some(offer)),
        }
    }
    // What the config names goes first. ssh's usual files, which it lists where the config names none, go last.
    let has_usual_files = files.len() > 4
        && files.iter().all(|file| {
            file.path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with("id_"))
        });
    let (early, late): (Vec<Offer>, Vec<Offer>) = named
        .into_iter()
        .partition(|offer| !has_usual_files || offer.certificate.is_some() || is_held(&offer.key));
    first
        .into_iter()
        .chain(early)
        .chain(others)
        .chain(late)
        .collect()
}

/// `methods` are those that the host has listed.
pub async fn log_in<H: Handler>(
    handle: &mut Handle<H>,
    host: &Settings,
    methods: &str,
) -> Result<(), String> {
    let files: Vec<KeyFile> = host
        .paths("identityfile")
        .into_iter()
        .map(key_file)
        .collect();
    let (mut agent, mut notes) = agent(host)
        .await
        .map_or_else(|note| (None, vec![note]), |agent| (agent, Vec::new()));
    let accepts = |name: &str| {
        host.list("pubkeyacceptedalgorithms")
            .chain(host.list("pubkeyacceptedkeytypes"))
            .any(|accepted| accepted == name)
    };
    let best = handle
        .best_supported_rsa_hash()
        .await
        .map_err(|error| error.to_string())?;
    let rsa_hash = match best {
        _ if !accepts("rsa-sha2-512") && accepts("rsa-sha2-256") => Some(HashAlg::Sha256),
        None if accepts("ssh-rsa") => None,
        best => best.unwrap_or(Some(HashAlg::Sha512)),
    };
    let offers = offers(
        host,
        &files,
        agent.as_ref().map_or(&[], |agent| &agent.identities),
    );
    for (tried, Offer { key, certificate }) in offers.into_iter().enumerate() {
        let hash = rsa_hash.filter(|_| key.algorithm().is_rsa());
        let algorithm = if key.algorithm().is_rsa() {
            keys::Algorithm::Rsa { hash }
        } else {
            key.algorithm()
        };
        if certificate.is_none() && !accepts(algorithm.as_str()) {
            notes.push(format!("PubkeyAcceptedAlgorithms rules out {algorithm}"));
            continue;
        }
        let private = files
            .iter()
            .filter(|file| file.public.as_ref() == Some(&key))
            .find_map(|file| file.private.clone());
        let result = match (
            private.map(|key| PrivateKeyWithHashAlg::new(key, hash)),
            certificate,
            &mut agent,
        ) {
            (Some(key), Some(certificate), _) => handle
                .authenticate_openssh_cert(&host.user, key, certificate)
                .await
                .map_err(|error| error.to_string()),
            (Some(key), None, _) => handle
                .authenticate_publickey(&host.user, key)
                .await
                .map_err(|error| error.to_string()),
            (None, Some(certificate), Some(agent)) => handle
                .authenticate_certificate_with(&host.user, certificate, hash, agent)
                .await
                .map_err(|error| error.to_string()),
            (None, None, Some(agent)) => handle
                .authenticate_publickey_with(&host.user, key.into(), hash, agent)
                .await
                .map_err(|error| error.to_string()),
            (None, _, None) => continue,
        };
        match result {
            Ok(result) if result.success() => return Ok(()),
            Ok(_) if !handle.is_closed() => {}
            Err(cause) if !handle.is_closed() => {
                return Err(format!(
                    "the key {} could not sign: {cause}. A hardware key may need a touch or its PIN",
                    algorithm
                ));
            }
            _ => {
                return Err(format!(
                    "the host ended the login after {} keys. The user must name the right one as IdentityFile",
                    tried + 1
                ));
            }
        }
    }
    let is_held = |file: &KeyFile| {
        agent
            .iter()
            .flat_map(|agent| &agent.identities)
            .any(|identity| Some(key_of(identity)) == file.public.as_ref())
    };
    for file in files
        .iter()
        .filter(|file| file.private.is_none() && file.path.exists() && !is_held(file))
    {
        notes.push(format!(
            "{} must be added to an ssh agent, as it needs a passphrase or a device",
            file.path.display()
        ));
    }
    for (_, _, name) in LACKING
        .iter()
        .filter(|(key, off, _)| host.one(key).is_some_and(|value| value != *off))
    {
        notes.push(format!("halfhalt lacks {name}"));
    }
    notes.extend(
        methods
            .contains("gssapi")
            .then(|| "halfhalt lacks GSSAPI".into()),
    );
    if notes.is_empty() {
        notes.push("the user must authorise a key on the host and name it as IdentityFile".into());
    }
    Err(format!(
        "the host (which takes {methods}) accepted no key, and halfhalt never enters a password: {}. An agent is found through SSH_AUTH_SOCK or IdentityAgent",
        notes.join("; ")
    ))
}
