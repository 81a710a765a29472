//! Tests through the real binary. `scripts/test` starts the services that they need.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test fails by panicking"
)]

mod approvals;
mod audit;
mod classify;
mod clients;
mod crowds;
mod dialog;
mod files;
mod gate;
mod git_properties;
mod holds;
mod http;
mod kube_apply;
mod kube_changes;
mod kube_login;
mod kube_reads;
mod kube_verbs;
mod large_texts;
mod layout;
mod long_content;
mod ordinary_files;
mod own_work;
mod policy;
mod properties;
mod runs;
mod sandbox;
mod sandbox_git;
mod secret_files;
mod setup;
mod shared_files;
mod sql_changes;
mod sql_connections;
mod sql_everyday;
mod sql_files;
mod sql_masks;
mod sql_previews;
mod sql_reads;
mod sql_traffic;
mod sql_undo;
mod ssh;
mod ssh_files;
mod ssh_login;
mod state_folder;
mod stress;
mod support;
mod tokens;
mod trees;
mod trial;
mod trial_report;
mod undo;
