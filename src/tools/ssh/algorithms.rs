//! The algorithms that the ssh configuration allows, as far as halfhalt has them.

use russh::keys::Algorithm;
use russh::{Preferred, cipher, kex, mac};

use super::config::Settings;
use super::known_hosts::Known;

const CERTIFICATE_ENDING: &str = "-cert-v01@openssh.com";

/// Those of a setting's list that `parse` knows.
fn supported<T>(
    settings: &Settings,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, String> {
    let found: Vec<T> = settings.list(key).filter_map(parse).collect();
    if found.is_empty() {
        return Err(format!(
            "halfhalt has none of the `{key}` that the ssh config allows ({})",
            settings.one(key).unwrap_or_default()
        ));
    }
    Ok(found)
}

pub fn preferred(settings: &Settings, known: &Known) -> Result<Preferred, String> {
    let mut exchanges = supported(settings, "kexalgorithms", |name| {
        kex::Name::try_from(name).ok()
    })?;
    // It takes many times as long as the others.
    exchanges.sort_by_key(|name| name.as_ref().starts_with("sntrup"));
    exchanges.extend([
        kex::EXTENSION_SUPPORT_AS_CLIENT,
        kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
    ]);
    let key = |name: &str| {
        Algorithm::new(name)
            .ok()
            .filter(|algorithm| russh::keys::key::ALL_KEY_TYPES.contains(algorithm))
    };
    let mut keys: Vec<Algorithm> = settings.list("hostkeyalgorithms").filter_map(key).collect();
    // A host has several keys, and must be asked for one that we know.
    keys.sort_by_key(|algorithm| !known.has_key_for(algorithm));
    let certified = settings
        .list("hostkeyalgorithms")
        .filter_map(|name| key(name.strip_suffix(CERTIFICATE_ENDING)?));
    // A cipher such as AES-GCM uses no MAC, so an empty list of those is no fault yet.
    let macs = settings
        .list("macs")
        .filter_map(|name| mac::Name::try_from(name).ok());
    Ok(Preferred {
        kex: exchanges.into(),
        key: keys.into(),
        host_key_certificates: certified.filter(|_| known.has_authority()).collect(),
        cipher: supported(settings, "ciphers", |name| {
            cipher::Name::try_from(name).ok()
        })?
        .into(),
        mac: macs.collect(),
        ..Preferred::DEFAULT
    })
}

/// Names what the host wants, where no algorithm is common to both sides.
pub fn explain(error: &russh::Error) -> String {
    match error {
        russh::Error::NoCommonAlgo { kind, ours, theirs } => {
            let real = |names: &[String]| {
                names
                    .iter()
                    .filter(|name| !name.starts_with("ext-info") && !name.starts_with("kex-strict"))
                    .cloned()
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            format!(
                "as {kind:?} algorithms, the host offers only {}. Of those that the ssh config allows, halfhalt has {}",
                real(theirs),
                real(ours)
            )
        }
        other => other.to_string(),
    }
}
