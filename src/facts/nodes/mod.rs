//! Nodes, the containers that they run in, and their images.

pub(super) mod container;
pub(super) mod image;
pub(super) mod kubelet;
pub(super) mod node;
pub(super) mod node_log;
pub(super) mod runtime;
