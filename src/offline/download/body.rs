//! Reads a response body, decompresses gzip, and enforces a size limit both before and after decompression.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;
use tokio::io::{AsyncReadExt, Take};
use tokio_util::io::StreamReader;

use super::client::{AttemptError, AttemptResult};
use super::{Error, Location, Result};
use crate::util::text::root_error;

const CHUNK_BYTES: usize = 256 << 10;

/// The bytes as they arrive. The reader stops one byte past the size limit, so that an oversized body can be detected.
type RawReader = Take<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>>;

/// reqwest's own `gzip` feature is not used, because it takes a response that was cut off before its first byte for an empty
/// file, and reads only the first member of a concatenated gzip file.
enum Reader {
    Plain(RawReader),
    Gzip(Box<GzipDecoder<RawReader>>),
}

pub(super) struct Body<'a> {
    location: &'a Location,
    reader: Reader,
    max_bytes: u64,
    decoded_bytes: u64,
}

impl<'a> Body<'a> {
    pub fn new(location: &'a Location, response: Response, max_bytes: u64) -> Result<Self> {
        let is_gzip = is_gzip(location, &response)?;
        let content_length = response.content_length().unwrap_or_default();
        let raw = StreamReader::new(response.bytes_stream().map_err(io::Error::other).boxed()).take(max_bytes + 1);
        let reader = if is_gzip {
            let mut decoder = GzipDecoder::new(raw);
            decoder.multiple_members(true);
            Reader::Gzip(Box::new(decoder))
        } else {
            Reader::Plain(raw)
        };
        let body = Self { location, reader, max_bytes, decoded_bytes: 0 };
        body.check_size(content_length)?;
        Ok(body)
    }

    /// The number of bytes read so far, before decompression.
    pub fn received_bytes(&self) -> u64 {
        let raw = match &self.reader {
            Reader::Plain(raw) => raw,
            Reader::Gzip(decoder) => decoder.get_ref(),
        };
        self.max_bytes + 1 - raw.limit()
    }

    /// The number of bytes read so far, after decompression.
    pub fn decoded_bytes(&self) -> u64 {
        self.decoded_bytes
    }

    /// Returns `None` at the end of the body.
    pub async fn next_chunk(&mut self) -> AttemptResult<Option<Vec<u8>>> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let result = match &mut self.reader {
            Reader::Plain(raw) => raw.read_buf(&mut chunk).await,
            Reader::Gzip(decoder) => decoder.read_buf(&mut chunk).await,
        };
        self.decoded_bytes += chunk.len() as u64;
        // The size is checked first, because gzip that was cut off at the limit would otherwise be reported as invalid.
        self.check_size(self.decoded_bytes.max(self.received_bytes()))?;
        match result {
            Ok(0) => Ok(None),
            Ok(_) => Ok(Some(chunk)),
            Err(error) => Err(AttemptError::transient(describe_read_error(&error))),
        }
    }

    pub async fn read_to_end(mut self) -> AttemptResult<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_bytes {
            return Err(Error::TooLarge { location: self.location.to_string(), limit: self.max_bytes });
        }
        Ok(())
    }
}

/// Fails for any compression other than gzip.
fn is_gzip(location: &Location, response: &Response) -> Result<bool> {
    let encoding = response.headers().get(CONTENT_ENCODING).and_then(|value| value.to_str().ok());
    match encoding.map(str::to_ascii_lowercase).as_deref() {
        None | Some("" | "identity") => Ok(false),
        Some("gzip") => Ok(true),
        Some(other) => Err(Error::unreadable(location, format!("the server sends it only as {other}, not as gzip"))),
    }
}

fn describe_read_error(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<reqwest::Error>()) {
        Some(error) if error.is_timeout() => "the response stalled".into(),
        Some(error) => format!("the response was cut off: {}", root_error(error)),
        None => format!("the response is not valid gzip: {error}"),
    }
}
