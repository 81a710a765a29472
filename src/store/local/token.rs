//! `tokens.json` and `console.key`. Removing the latter revokes the key.

use std::io;

use serde::{Deserialize, Serialize};

use super::lock::LocalStore;
use crate::state::timestamp;
use crate::store::clock::now;
use crate::store::file::{FORMAT, check_format, read_json, write_json};
use crate::store::hash::{random_id, sha256};
use crate::store::token::{Token, Tokens};

#[derive(Default, Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    value: T,
}

pub fn tokens_in(state_dir: &std::path::Path) -> io::Result<Vec<Token>> {
    let file: Versioned<Vec<Token>> =
        read_json(&state_dir.join("tokens.json"))?.unwrap_or_default();
    check_format(file.v).map(|()| file.value)
}

impl Tokens for LocalStore {
    fn tokens(&self) -> io::Result<Vec<Token>> {
        tokens_in(&self.root)
    }

    fn create_token(&self, name: &str, policy: Option<String>) -> io::Result<String> {
        let (_locked, mut tokens) = (self.lock()?, self.tokens()?);
        if tokens.iter().any(|token| token.name == name) {
            return Err(io::Error::other(format!(
                "a token named `{name}` exists; revoke it first, or choose another name"
            )));
        }
        let secret = format!("hhk_{}", random_id(44)?);
        tokens.push(Token {
            name: name.into(),
            policy,
            created: timestamp(now()),
            sha256: sha256(secret.as_bytes()),
        });
        write_json(
            &self.root.join("tokens.json"),
            &Versioned {
                v: FORMAT,
                value: tokens,
            },
        )
        .map(|()| secret)
    }

    fn revoke_token(&self, name: &str) -> io::Result<()> {
        let (_locked, mut tokens) = (self.lock()?, self.tokens()?);
        let at = tokens
            .iter()
            .position(|token| token.name == name)
            .ok_or_else(|| {
                io::Error::other(format!(
                    "no token is named `{name}`; `halfhalt token list` shows them"
                ))
            })?;
        tokens.remove(at);
        write_json(
            &self.root.join("tokens.json"),
            &Versioned {
                v: FORMAT,
                value: tokens,
            },
        )
    }

    fn console_key(&self) -> io::Result<String> {
        let path = self.root.join("console.key");
        let known =
            || read_json::<Versioned<String>>(&path).map(|file| file.map(|file| file.value));
        if let Some(key) = known()? {
            return Ok(key);
        }
        let _locked = self.lock()?;
        let key = known()?.map_or_else(|| random_id(44).map(|id| format!("hhk_{id}")), Ok)?;
        write_json(
            &path,
            &Versioned {
                v: FORMAT,
                value: &key,
            },
        )
        .map(|()| key)
    }
}
