//! What halfhalt knows of git: where a repository lies, what its files are for, and what it can give back.

mod known;
mod part;
mod plumbing;
mod refs;
mod repository;

pub use known::{Opened, Repositories, Staging, Version};
pub use part::Part;
pub use plumbing::{Change, Commit, Git, IndexEntry};
pub use refs::{Pending, Refs};
pub use repository::Repository;
