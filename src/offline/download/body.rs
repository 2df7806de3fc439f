//! Reads an answer's body: unpacked, within a size limit, and with a deadline for each read.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::Response;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use super::client::{Attempt, Failure};
use super::{Error, Location, Result};
use crate::util::text::root_error;

/// Gzip can grow a thousandfold, so only this much is unpacked at a time.
const PIECE: usize = 8 << 10;

pub(super) struct Body<'a> {
    pub received: u64,
    pub unpacked: u64,
    at: &'a Location,
    incoming: Incoming,
    /// Received, and not yet handed on.
    pending: Bytes,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    ended: bool,
    limit: u64,
    stall: Duration,
}

impl<'a> Body<'a> {
    pub fn new(at: &'a Location, response: Response<Incoming>, limit: u64, stall: Duration) -> Result<Self> {
        let encoding = response.headers().get(CONTENT_ENCODING).and_then(|value| value.to_str().ok());
        let gzip = match encoding.map(str::to_ascii_lowercase).as_deref() {
            None | Some("" | "identity") => None,
            Some("gzip") => Some(Box::new(MultiGzDecoder::new(Vec::new()))),
            Some(other) => return Err(Error::unreadable(at, format!("the server sends it only as {other}"))),
        };
        let (incoming, pending) = (response.into_body(), Bytes::new());
        let body = Self { received: 0, unpacked: 0, at, incoming, pending, gzip, ended: false, limit, stall };
        body.allow(body.incoming.size_hint().lower())?;
        Ok(body)
    }

    /// None at the end. A chunk may be empty.
    pub async fn chunk(&mut self) -> Attempt<Option<Bytes>> {
        if self.ended {
            return Ok(None);
        }
        if self.pending.is_empty() {
            self.receive().await?;
        }
        let chunk = match &mut self.gzip {
            None => std::mem::take(&mut self.pending),
            Some(gzip) => {
                let piece = self.pending.split_to(PIECE.min(self.pending.len()));
                let written = if self.ended { gzip.try_finish() } else { gzip.write_all(&piece) };
                written.map_err(|error| Failure::passing(format!("the answer is broken gzip: {error}")))?;
                std::mem::take(gzip.get_mut()).into()
            }
        };
        self.unpacked += chunk.len() as u64;
        self.allow(self.unpacked.max(self.received))?;
        Ok(Some(chunk))
    }

    pub async fn whole(mut self) -> Attempt<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    async fn receive(&mut self) -> Attempt<()> {
        match timeout(self.stall, self.incoming.frame()).await {
            Err(_) => return Err(Failure::passing("the answer stalled")),
            Ok(Some(Err(error))) => {
                return Err(Failure::passing(format!("the answer broke off: {}", root_error(&error))));
            }
            Ok(Some(Ok(frame))) => self.pending = frame.into_data().unwrap_or_default(),
            Ok(None) => self.ended = true,
        }
        self.received += self.pending.len() as u64;
        Ok(())
    }

    fn allow(&self, bytes: u64) -> Result<()> {
        if bytes > self.limit { Err(Error::TooLarge { at: self.at.to_string(), limit: self.limit }) } else { Ok(()) }
    }
}
