//! The errors of downloading. Each message says what failed and what the user can do about it.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "{0} is not the address of a Prow run, job or file. Give one of \
         https://PROW/view/gs/BUCKET/logs/JOB/BUILD, \
         https://PROW/job-history/gs/BUCKET/logs/JOB, \
         https://GCSWEB/gcs/BUCKET/PATH, \
         https://storage.googleapis.com/BUCKET/PATH, \
         https://storage.cloud.google.com/BUCKET/PATH, \
         https://console.cloud.google.com/storage/browser/BUCKET/PATH or \
         gs://BUCKET/PATH"
    )]
    Address(String),
    #[error("STORAGE_EMULATOR_HOST is not an address. Set it to HOST:PORT or http://HOST:PORT, or unset it.")]
    Emulator,
    #[error("cannot set up TLS: {0}. Install ca-certificates, or set SSL_CERT_FILE.")]
    Tls(String),
    #[error(
        "access to {0} is denied: deflake reads only public buckets. \
         Copy the run with `gcloud storage cp -r`, and give deflake the folder."
    )]
    Denied(String),
    #[error("there is nothing at {0}. Check the address; buckets also delete old runs.")]
    Missing(String),
    #[error(
        "cannot fetch {location} in {attempts} attempts: {cause}. Check the network and HTTPS_PROXY, or try later."
    )]
    Unavailable { location: String, attempts: usize, cause: String },
    #[error("gave up on {0} after many failures in a row. Try later.")]
    GaveUp(String),
    #[error("{location} is over the limit of {limit} bytes. Copy what you need with `gcloud storage cp`.")]
    TooLarge { location: String, limit: u64 },
    #[error("the listing of {0} is too long. Give the address of one run or one job.")]
    ListingTooLong(String),
    #[error("cannot read {location}: {cause}. Copy the run with `gcloud storage cp -r`, and give deflake the folder.")]
    Unreadable { location: String, cause: String },
    #[error(
        "cannot write to the cache in {folder}: {cause}. Free some disk space, or set DEFLAKE_CACHE to another folder."
    )]
    Cache { folder: String, cause: String },
}

impl Error {
    pub(super) fn unreadable(location: &super::Location, cause: impl std::fmt::Display) -> Self {
        Self::Unreadable { location: location.to_string(), cause: crate::util::text::sanitize(&cause.to_string(), 200) }
    }
}
