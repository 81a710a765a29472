//! Whether a host's key is the one that the user knows.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ring::hmac;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::config::Settings;
use crate::effect::text::read_text;

/// The entries that name one host.
pub struct Known {
    entries: Vec<Entry>,
    name: String,
    principal: String,
    /// The file of `RevokedHostKeys`.
    revoked: Option<PathBuf>,
    /// How ssh would get past an unknown key.
    lacking: Option<&'static str>,
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => hmac::verify(
            &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt),
            name.as_bytes(),
            hash,
        )
        .is_ok(),
        HostPatterns::Patterns(patterns) => {
            let fits = |pattern: &str| {
                crate::effect::name_matches(&pattern.to_lowercase().replace('[', "\\["), name)
            };
            patterns.iter().any(|pattern| fits(pattern))
                && !patterns
                    .iter()
                    .filter_map(|pattern| pattern.strip_prefix('!'))
                    .any(fits)
        }
    }
}

/// The file is a list of public keys, or a binary revocation list, which only ssh-keygen can read. As in ssh, a file
/// that cannot be read revokes every key.
fn check_revocations(file: &Path, offered: &PublicKeyOrCertificate) -> Result<(), &'static str> {
    let (unreadable, revoked) = ("cannot be checked against", "is revoked in");
    let (line, keys) = match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => (key.to_openssh(), vec![key.key_data()]),
        PublicKeyOrCertificate::Certificate(certificate) => (
            certificate.to_openssh(),
            vec![certificate.public_key(), certificate.signature_key()],
        ),
    };
    if !std::fs::read(file)
        .map_err(|_| unreadable)?
        .starts_with(b"SSHKRL")
    {
        for entry in read_text(file)
            .map_err(|_| unreadable)?
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            let listed = PublicKey::from_openssh(entry)
                .map(|key| key.key_data().clone())
                .or_else(|_| Certificate::from_openssh(entry).map(|own| own.public_key().clone()));
            if keys.contains(&&listed.map_err(|_| unreadable)?) {
                return Err(revoked);
            }
        }
        return Ok(());
    }
    let mut key = tempfile::NamedTempFile::new().map_err(|_| unreadable)?;
    std::io::Write::write_all(&mut key, (line.map_err(|_| unreadable)? + "\n").as_bytes())
        .map_err(|_| unreadable)?;
    let asked = Command::new("ssh-keygen")
        .args(["-Q", "-f"])
        .args([file, key.path()])
        .stdin(Stdio::null())
        .output();
    match asked.ok().and_then(|output| output.status.code()) {
        Some(0) => Ok(()),
        Some(1) => Err(revoked),
        _ => Err(unreadable),
    }
}

impl Known {
    pub fn load(settings: &Settings) -> Self {
        let name = settings.listed_name().to_lowercase();
        let text = settings
            .known_hosts_files()
            .iter()
            .filter_map(|path| read_text(path).ok())
            .collect::<Vec<_>>()
            .join("\n");
        let parsed = text.lines().filter_map(|line| {
            line.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .parse::<Entry>()
                .ok()
        });
        // An authority or a revocation for a host holds on each of its ports.
        let entries = parsed
            .filter(|entry| {
                names(entry.host_patterns(), &name)
                    || (entry.marker().is_some() && names(entry.host_patterns(), &settings.host))
            })
            .collect();
        let is_lax = settings
            .one("stricthostkeychecking")
            .is_some_and(|value| ["false", "no", "accept-new"].contains(&value));
        Self {
            revoked: settings.paths("revokedhostkeys").pop(),
            lacking: settings
                .one("knownhostscommand")
                .map(|_| "KnownHostsCommand")
                .or(is_lax.then_some("StrictHostKeyChecking")),
            entries,
            name,
            principal: settings
                .one("hostkeyalias")
                .unwrap_or(&settings.host)
                .to_owned(),
        }
    }

    fn marked(&self, marker: Option<Marker>) -> impl Iterator<Item = &PublicKey> {
        self.entries
            .iter()
            .filter(move |entry| entry.marker() == marker.as_ref())
            .map(Entry::public_key)
    }

    pub fn has_authority(&self) -> bool {
        self.marked(Some(Marker::CertAuthority)).next().is_some()
    }

    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        self.marked(None).any(|key| {
            key.algorithm() == *algorithm
                || (key.algorithm().is_rsa() && algorithm.clone().is_rsa())
        })
    }

    pub fn check(&self, offered: &PublicKeyOrCertificate) -> Result<(), String> {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(certificate) => {
                (certificate.public_key(), Some(certificate))
            }
        };
        let (name, fingerprint) = (&self.name, key.fingerprint(HashAlg::Sha256));
        if self.marked(Some(Marker::Revoked)).any(|revoked| {
            revoked.key_data() == key
                || certificate
                    .is_some_and(|certificate| certificate.signature_key() == revoked.key_data())
        }) {
            return Err(format!(
                "the host key of {name} ({fingerprint}) is revoked in known_hosts. Tell the user"
            ));
        }
        if let Some(file) = &self.revoked {
            check_revocations(file, offered).map_err(|cause| format!("the host key of {name} ({fingerprint}) {cause} {} (RevokedHostKeys). Tell the user", file.display()))?;
        }
        let authorities: Vec<_> = self
            .marked(Some(Marker::CertAuthority))
            .map(|authority| authority.fingerprint(HashAlg::Sha256))
            .collect();
        let certified = certificate.is_some_and(|certificate| {
            certificate.cert_type() == CertType::Host
                && certificate.critical_options().is_empty()
                && certificate.validate(&authorities).is_ok()
                && certificate
                    .valid_principals()
                    .iter()
                    .any(|principal| crate::effect::name_matches(principal, &self.principal))
        });
        match self.marked(None).map(|known| known.key_data() == key).max() {
            _ if certified => Ok(()),
            Some(true) => Ok(()),
            Some(false) => Err(format!(
                "the host key of {name} has changed: it is now {fingerprint}. That can mean an attack. The user must check it and correct known_hosts"
            )),
            None => Err(format!(
                "the host key of {name} ({fingerprint}) is unknown. The user must check it and connect once with ssh, which adds it to known_hosts{}",
                self.lacking.map_or(String::new(), |setting| format!(
                    ". halfhalt trusts only those files, whatever {setting} says"
                ))
            )),
        }
    }
}
