//! Reads what systemd logs of a node's services.

use super::Exit;

/// The services that a node cannot do without, with the description by which older releases of systemd name each.
const NODE_SERVICES: [(&str, &str); 2] = [("kubelet", "kubelet: "), ("containerd", "containerd container runtime")];

pub(super) enum ServiceEvent {
    Exited(Exit),
    Stopped(&'static str),
    Started(&'static str),
}

impl ServiceEvent {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(rest) = text.strip_prefix("Stopped ") {
            return node_service(rest).map(Self::Stopped);
        }
        if let Some(rest) = text.strip_prefix("Started ") {
            return node_service(rest).map(Self::Started);
        }
        // `UNIT: Main process exited, code=exited, status=1/FAILURE`
        let (unit, _) = text.split_once(": ")?;
        let (_, status) = text.split_once("status=")?;
        (!status.starts_with("0/")).then(|| Self::Exited(Exit::Service { unit: unit.into(), status: status.into() }))
    }
}

fn node_service(text: &str) -> Option<&'static str> {
    let is_named = |(name, description): &&(&str, &str)| {
        text.starts_with(description) || text.strip_prefix(name).is_some_and(|rest| rest.starts_with(".service"))
    };
    NODE_SERVICES.iter().find(is_named).map(|(name, _)| *name)
}
