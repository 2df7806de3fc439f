//! Single requests to an API server, with their deadlines, retries and errors.

pub(super) mod decoded;
pub(super) mod error;
pub(super) mod raw;
pub(super) mod request;
pub(super) mod retry;
