//! From the text of a command to its effects. Nothing here touches a file or a network.

pub mod kubectl;
pub mod shell;
pub mod sql;
