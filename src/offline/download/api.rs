//! Makes the two calls of the Google Cloud Storage JSON API that deflake needs: `objects.list` and `objects.get`.
//!
//! An object is a file in a bucket. Its generation is the number that Cloud Storage gives to each version of its content.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::body::Body;
use super::cache::Cache;
use super::client::{AttemptError, AttemptResult, Client};
use super::location::percent_encode;
use super::{Error, Location, Object, Result, UNKNOWN_GENERATION};

/// An object's full metadata is about ten times as long as these fields, and a run has thousands of objects.
const FIELDS: &str = "name,size,generation,contentEncoding";
/// A page has at most 1,000 names of 1 KiB.
const MAX_PAGE_BYTES: u64 = 16 << 20;
const MAX_METADATA_BYTES: u64 = 1 << 20;

/// The server leaves out lists that are empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    items: Vec<Item>,
    prefixes: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    name: String,
    #[serde(deserialize_with = "deserialize_integer")]
    size: u64,
    #[serde(default, deserialize_with = "deserialize_integer")]
    generation: u64,
    content_encoding: Option<String>,
}

impl Item {
    fn into_object(self, path: String) -> Object {
        let compressed = self.content_encoding.is_some_and(|encoding| encoding.eq_ignore_ascii_case("gzip"));
        Object { path, size: self.size, generation: self.generation, compressed }
    }
}

/// The API writes 64-bit integers as strings, and some emulators as numbers.
fn deserialize_integer<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    let value = Value::deserialize(deserializer)?;
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| D::Error::custom("expected an integer"))
}

/// Lists the files under a folder, at any depth.
pub(super) async fn list_files(client: &Client, folder: &Location) -> Result<Vec<Object>> {
    let (prefix, listing) = list(client, folder, &format!("fields=nextPageToken,items({FIELDS})")).await?;
    let mut objects = Vec::new();
    for item in listing.items {
        // A name that ends in a slash is a placeholder for a folder.
        if !item.name.ends_with('/')
            && let Some(path) = item.name.strip_prefix(&prefix)
        {
            let path = path.to_owned();
            objects.push(item.into_object(path));
        }
    }
    Ok(objects)
}

/// Lists the names of the files and folders directly in a folder. Folder names end in a slash.
pub(super) async fn list_children(client: &Client, folder: &Location) -> Result<Vec<String>> {
    let (prefix, listing) =
        list(client, folder, "delimiter=%2F&fields=nextPageToken,prefixes,items(name,size)").await?;
    let names = listing.items.into_iter().map(|item| item.name).chain(listing.prefixes);
    Ok(names.filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned())).collect())
}

/// Returns the prefix that all names start with, and the pages merged into one.
async fn list(client: &Client, folder: &Location, query: &str) -> Result<(String, Page)> {
    let prefix = format!("{}/", folder.path);
    let first_page_url =
        format!("{}?prefix={}&{query}&prettyPrint=false", objects_url(folder), percent_encode(&prefix));
    let mut url = first_page_url.clone();
    let mut listing = Page::default();
    let mut seen_tokens = HashSet::new();
    let mut bytes = 0;
    loop {
        let (page, length): (Page, _) =
            client.get(folder, &url, MAX_PAGE_BYTES, |body| read_json(folder, body)).await?;
        listing.items.extend(page.items);
        listing.prefixes.extend(page.prefixes);
        bytes += length;
        // A page may be short or empty and still not be the last.
        let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) else { return Ok((prefix, listing)) };
        url = format!("{first_page_url}&pageToken={}", percent_encode(&token));
        if !seen_tokens.insert(token) {
            return Err(Error::unreadable(folder, "the server repeats a page of the listing"));
        }
        if bytes > client.limits.listing_bytes || seen_tokens.len() >= client.limits.listing_pages {
            return Err(Error::ListingTooLong(folder.to_string()));
        }
    }
}

pub(super) async fn get_metadata(client: &Client, file: &Location) -> Result<Object> {
    let url = format!("{}?fields={FIELDS}", object_url(file));
    let (item, _): (Item, _) = client.get(file, &url, MAX_METADATA_BYTES, |body| read_json(file, body)).await?;
    Ok(item.into_object(file.path.clone()))
}

/// Reads a small file into memory, without using the cache.
pub(super) async fn read(client: &Client, file: &Location) -> Result<Vec<u8>> {
    client.get(file, &format!("{}?alt=media", object_url(file)), MAX_METADATA_BYTES, Body::read_to_end).await
}

/// Streams a file into the cache, and calls `on_progress` with the bytes that the current attempt has received.
pub(super) async fn download(
    client: &Client,
    cache: &Cache,
    file: &Location,
    object: &Object,
    on_progress: &(dyn Fn(u64) + Sync),
) -> Result<PathBuf> {
    let limit = client.limits.object_bytes;
    if object.size > limit {
        return Err(Error::TooLarge { location: file.to_string(), limit });
    }
    let url = match object.generation {
        UNKNOWN_GENERATION => format!("{}?alt=media", object_url(file)),
        // Without the generation, a file that was replaced since the listing would be cached as the old version.
        generation => format!("{}?alt=media&generation={generation}", object_url(file)),
    };
    client.get(file, &url, limit, |body| write_to_cache(body, cache, file, object, on_progress)).await
}

async fn write_to_cache(
    mut body: Body<'_>,
    cache: &Cache,
    file: &Location,
    object: &Object,
    on_progress: &(dyn Fn(u64) + Sync),
) -> AttemptResult<PathBuf> {
    let mut temp_file = cache.create_temp_file()?;
    while let Some(chunk) = body.next_chunk().await? {
        temp_file.write(&chunk).await?;
        on_progress(body.received_bytes());
    }
    // A proxy may end a truncated response as if it were complete.
    if object.fetched_size().is_some_and(|size| body.decoded_bytes() != size) {
        return Err(AttemptError::transient(format!("got {} bytes instead of {}", body.decoded_bytes(), object.size)));
    }
    Ok(temp_file.persist(file, object).await?)
}

/// Returns the parsed value and the length of the body.
async fn read_json<T: DeserializeOwned>(location: &Location, body: Body<'_>) -> AttemptResult<(T, u64)> {
    let bytes = body.read_to_end().await?;
    match serde_json::from_slice(&bytes) {
        Ok(value) => Ok((value, bytes.len() as u64)),
        Err(error) if error.is_eof() => Err(AttemptError::transient("the response was cut off")),
        Err(error) => {
            Err(Error::unreadable(location, format!("the response is not the storage API's: {error}")).into())
        }
    }
}

fn objects_url(location: &Location) -> String {
    format!("{}/storage/v1/b/{}/o", location.endpoint, percent_encode(&location.bucket))
}

fn object_url(location: &Location) -> String {
    format!("{}/{}", objects_url(location), percent_encode(&location.path))
}
