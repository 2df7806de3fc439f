//! Cluster API's objects, and the history of each Cluster.

pub(super) mod capi;
pub(super) mod capi_view;
pub(super) mod cluster_history;
pub(super) mod field_writes;
pub(super) mod providers;
