//! The arguments of the gate's own two tools.

use schemars::{JsonSchema, schema_for};
use serde::Deserialize;

use super::tool::Spec;
use crate::effect::Class;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunApproved {
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Status {}

pub(super) fn specs() -> [Spec; 2] {
    [
        Spec {
            name: "run_approved",
            description: "Run a held call once a person has approved it. Takes the id from the signal.",
            schema: || schema_for!(RunApproved),
            targets: vec![None],
            classes: Class::ALL,
        },
        Spec {
            name: "status",
            description: "Show the workspace, targets, what is allowed, steps left, holds and waiting approvals. Costs no step.",
            schema: || schema_for!(Status),
            targets: vec![None],
            classes: &[Class::ReadOnly],
        },
    ]
}
