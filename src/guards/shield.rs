//! The shield removes an object's finalizers in the write with which `clusterctl move` marks the object for deletion.
//!
//! The object then disappears at once, so no provider sees it being deleted and destroys its infrastructure.
//!
//! To mark an object is to set clusterctl's delete-for-move annotation on it. A move does that in the source cluster, after it has
//! copied the object to the target.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::core::admission::Operation;

use super::{MAX_TRACKED_OBJECTS, Request, RequestExt};
use crate::facts::DELETE_FOR_MOVE;

/// How long finalizers are kept off a marked object. After an aborted move, providers must be able to add them again.
const SHIELD_PERIOD: SignedDuration = SignedDuration::from_secs(60);

/// The objects that were seen getting the delete-for-move annotation. The annotation alone is not enough, because a repeated
/// move copies it to the target cluster.
#[derive(Debug, Default)]
pub(super) struct MarkedObjects {
    /// By UID.
    marked_at: BTreeMap<String, Timestamp>,
}

impl MarkedObjects {
    /// Starts to track the object if a user such as clusterctl marks it in this request, and forgets the expired objects.
    pub fn observe(&mut self, request: &Request, now: Timestamp) {
        self.marked_at.retain(|_, marked_at| now.duration_since(*marked_at) < SHIELD_PERIOD);
        if let Some(uid) = uid_if_marked(request)
            && !request.has_delete_for_move_annotation()
            && request.service_account().is_none()
            && self.marked_at.len() < MAX_TRACKED_OBJECTS
        {
            self.marked_at.insert(uid.into(), now);
        }
    }

    pub fn should_drop_finalizers(&self, request: &Request) -> bool {
        let has_finalizers = request.object.as_ref().is_some_and(|object| !object.finalizers().is_empty());
        has_finalizers && uid_if_marked(request).is_some_and(|uid| self.marked_at.contains_key(uid))
    }
}

/// The object's UID, if the request is an update that leaves the annotation on an object that is not yet being deleted.
fn uid_if_marked(request: &Request) -> Option<&str> {
    let has_annotation = request.object.as_ref()?.annotations().contains_key(DELETE_FOR_MOVE);
    if request.operation != Operation::Update || !has_annotation || request.deleted_at().is_some() {
        return None;
    }
    request.old_object.as_ref()?.metadata.uid.as_deref()
}
