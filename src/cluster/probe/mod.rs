//! Asks what no watch shows: whether a webhook can really be called, and what an API server is waiting for.

mod certificate;
mod dry_run;
mod readiness;
mod sample;
mod webhook;

pub(crate) use self::certificate::{Chain, ServingSecret};
pub(crate) use self::readiness::{Ready, ask_readiness, get_readyz, read_readiness};
pub(crate) use self::webhook::{ProbeOptions, ProbeTarget, ReadyPod, WebhookProber};
