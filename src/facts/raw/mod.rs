//! The fields that the views read, in the shape and with the names that the Kubernetes API gives them.
//!
//! These structs replace the `k8s-openapi` types, which reject a whole object for one bad field. Objects come from any API version
//! and from dumps that were pasted by hand, so [`decode`] reads a field that is missing, null or of the wrong type as empty.

pub(super) mod capi;
pub(super) mod event;
mod lenient;
pub(super) mod meta;
pub(super) mod node;
pub(super) mod pod;
pub(super) mod webhook;

pub(super) use self::lenient::{decode, or_none};
