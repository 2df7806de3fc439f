//! General helpers that know nothing of Kubernetes or of diagnoses.

pub(crate) mod admin;
pub(crate) mod digest;
pub(crate) mod net;
pub(crate) mod output;
pub(crate) mod processes;
pub(crate) mod tasks;
pub(crate) mod text;
pub(crate) mod tls;
pub(crate) mod version;
