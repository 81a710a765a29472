//! The agents' bearer tokens, kept as hashes, and the operator's key to the console.

use std::io;

use serde::{Deserialize, Serialize};

use super::hash::sha256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// A preset or an absolute path.
    pub policy: Option<String>,
    pub created: jiff::Timestamp,
    pub(super) sha256: String,
}

pub trait Tokens {
    fn tokens(&self) -> io::Result<Vec<Token>>;

    /// Returns the secret, which is kept nowhere.
    fn create_token(&self, name: &str, policy: Option<String>) -> io::Result<String>;

    fn revoke_token(&self, name: &str) -> io::Result<()>;

    /// Made on first use.
    fn console_key(&self) -> io::Result<String>;

    fn find_token(&self, secret: &str) -> io::Result<Option<Token>> {
        let hash = sha256(secret.as_bytes());
        Ok(self
            .tokens()?
            .into_iter()
            .find(|token| token.sha256 == hash))
    }
}
