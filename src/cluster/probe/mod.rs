//! Active checks for what no watch shows: whether a webhook can really be called, and which readiness checks of an API server fail.

mod certificate;
mod dry_run;
mod handshake;
mod readiness;
mod sample;
mod secret_changes;
mod target;
mod webhook;

pub(crate) use self::certificate::{CertificateChain, ServingSecret};
pub(crate) use self::readiness::{Ready, check_readyz};
pub(super) use self::readiness::{get_readyz, parse_readyz};
pub(crate) use self::target::{ProbeTarget, ReadyPod};
pub(crate) use self::webhook::{ProbeOptions, WebhookProber};
