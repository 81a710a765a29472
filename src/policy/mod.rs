//! From a policy file and a call's effects to a verdict.

pub mod file;
mod judge;
mod load;
mod narrow;
pub mod network;
mod rule;
mod verdict;

pub use judge::Policy;
pub use load::{PRESETS, Vocabulary, expand_home};
pub use verdict::{Decision, Verdict};
