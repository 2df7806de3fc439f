//! Identifies a file or folder in a bucket, and builds the link to its web page.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::layout::{PathKind, classify};
use crate::util::text::printable;

pub(super) const GOOGLE_ENDPOINT: &str = "https://storage.googleapis.com";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    /// The scheme, host and port of the API.
    pub endpoint: String,
    pub bucket: String,
    /// The path has no slash at either end.
    pub path: String,
    pub(super) site: Option<Site>,
}

/// The scheme, host and port of the URL that the user gave. deflake links to this site, but sends it no requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Site {
    Prow(String),
    /// gcsweb is the Kubernetes project's web site for browsing Google Cloud Storage buckets.
    Gcsweb(String),
}

impl Location {
    pub fn join(&self, relative: &str) -> Self {
        Self { path: format!("{}/{relative}", self.path), ..self.clone() }
    }

    /// Returns a URL to open in a browser, on the site that the user gave if possible.
    pub fn link(&self) -> String {
        let path = self.path.split('/').map(percent_encode).collect::<Vec<_>>().join("/");
        let path = format!("{}/{path}", self.bucket);
        match (&self.site, classify(&self.path)) {
            (Some(Site::Gcsweb(site)), Some(PathKind::File)) => format!("{site}/gcs/{path}"),
            // Prow has no page for a file.
            (_, Some(PathKind::File)) => format!("{}/{path}", self.endpoint),
            (Some(Site::Prow(site)), Some(PathKind::Job)) => format!("{site}/job-history/gs/{path}"),
            (Some(Site::Prow(site)), _) => format!("{site}/view/gs/{path}"),
            (Some(Site::Gcsweb(site)), _) => format!("{site}/gcs/{path}/"),
            (None, _) if self.endpoint == GOOGLE_ENDPOINT => {
                format!("https://console.cloud.google.com/storage/browser/{path}")
            }
            (None, _) => format!("{}/{path}", self.endpoint),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "gs://{}/{}", self.bucket, printable(&self.path))
    }
}

/// Encodes one segment of a URL's path, or one value of its query.
pub(super) fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
