//! Admission and conversion webhooks, their backends, and the results of probing them.

pub(super) mod cluster_webhooks;
pub(super) mod webhook;
pub(super) mod webhook_probe;
