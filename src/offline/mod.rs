//! Diagnoses runs that are over, from their artifacts. docs/artifacts.md describes the steps.

pub(crate) mod attribute;
pub(crate) mod download;
pub(crate) mod inspect;
pub(crate) mod parse;
mod replay;
pub(crate) mod select;
pub(crate) mod triage;
