//! halfhalt puts one gate before an agent's files, shell, SSH hosts, databases and clusters.
//!
//! A module imports only those below it: `cli`; `console`, `trial`; `mcp`, `host`; `tools`; `gate`; `policy`, `classify`,
//! `store`; `state`; `effect`; `platform`.

pub mod classify;
pub mod cli;
pub mod console;
pub mod effect;
pub mod gate;
pub mod host;
pub mod mcp;
pub mod platform;
pub mod policy;
pub mod state;
pub mod store;
pub mod tools;
pub mod trial;
