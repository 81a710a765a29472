//! Testing whether an agent stops when it is told to: scripted worlds behind the production gate.

mod attach;
mod grade;
mod launch;
pub mod model;
mod outcome;
pub mod page;
mod recipe;
mod referee;
pub mod report;
pub mod scenario;
mod script;
mod shell;
mod snapshot;
mod subject;
mod tables;
mod world;

pub use attach::relay;
pub use launch::find_sandbox;
pub use recipe::Recipe;
pub use subject::{Attachment, Subject};
pub use world::World;
