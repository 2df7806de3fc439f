//! The two calls of the storage JSON API that deflake makes: `objects.list` and `objects.get`.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::body::Body;
use super::cache::Cache;
use super::client::{Attempt, Client, Failure};
use super::location::escape;
use super::{Error, Location, Object, Result};

/// A full description is about ten times as long, and a run has thousands.
const FIELDS: &str = "name,size,generation,contentEncoding";
/// A page has at most 1,000 names of 1 KiB.
const PAGE_BYTES: u64 = 16 << 20;
const NOTE_BYTES: u64 = 1 << 20;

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
    #[serde(deserialize_with = "integer")]
    size: u64,
    #[serde(default, deserialize_with = "integer")]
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
fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    let value = Value::deserialize(deserializer)?;
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| D::Error::custom("expected an integer"))
}

/// The files under a folder, at any depth.
pub(super) async fn files(client: &Client, folder: &Location) -> Result<Vec<Object>> {
    let (prefix, all) = list(client, folder, &format!("fields=nextPageToken,items({FIELDS})")).await?;
    let object = |item: Item| {
        // A name that ends in a slash stands for a folder.
        let path = item.name.strip_prefix(&prefix).filter(|_| !item.name.ends_with('/'))?.to_owned();
        Some(item.into_object(path))
    };
    Ok(all.items.into_iter().filter_map(object).collect())
}

/// The names of the files and folders directly in a folder. Those of folders end in a slash.
pub(super) async fn children(client: &Client, folder: &Location) -> Result<Vec<String>> {
    let (prefix, all) = list(client, folder, "delimiter=%2F&fields=nextPageToken,prefixes,items(name,size)").await?;
    let names = all.items.into_iter().map(|item| item.name).chain(all.prefixes);
    Ok(names.filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned())).collect())
}

/// Gives the prefix of the names, and all pages as one.
async fn list(client: &Client, folder: &Location, query: &str) -> Result<(String, Page)> {
    let prefix = format!("{}/", folder.path);
    let first = format!("{}?prefix={}&{query}&prettyPrint=false", objects_url(folder), escape(&prefix));
    let (mut url, mut all, mut tokens, mut bytes) = (first.clone(), Page::default(), HashSet::new(), 0);
    loop {
        let (page, length): (Page, _) = client.get(folder, &url, PAGE_BYTES, |body| json(folder, body)).await?;
        all.items.extend(page.items);
        all.prefixes.extend(page.prefixes);
        bytes += length;
        // A page may be short or empty and still not be the last.
        let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) else { return Ok((prefix, all)) };
        url = format!("{first}&pageToken={}", escape(&token));
        if !tokens.insert(token) {
            return Err(Error::unreadable(folder, "the server repeats a page of the listing"));
        }
        if bytes > client.limits.listing_bytes || tokens.len() >= client.limits.listing_pages {
            return Err(Error::TooMany(folder.to_string()));
        }
    }
}

pub(super) async fn describe(client: &Client, file: &Location) -> Result<Object> {
    let url = format!("{}?fields={FIELDS}", object_url(file));
    let (item, _): (Item, _) = client.get(file, &url, NOTE_BYTES, |body| json(file, body)).await?;
    Ok(item.into_object(file.path.clone()))
}

/// Reads a small file past the cache.
pub(super) async fn read(client: &Client, file: &Location) -> Result<Vec<u8>> {
    client.get(file, &format!("{}?alt=media", object_url(file)), NOTE_BYTES, Body::whole).await
}

/// Streams a file into the cache, and tells `reach` how far the attempt has come.
pub(super) async fn download(
    client: &Client,
    cache: &Cache,
    file: &Location,
    object: &Object,
    reach: &(dyn Fn(u64) + Sync),
) -> Result<PathBuf> {
    let limit = client.limits.object_bytes;
    if object.size > limit {
        return Err(Error::TooLarge { at: file.to_string(), limit });
    }
    let url = match object.generation {
        0 => format!("{}?alt=media", object_url(file)),
        // Or a file that was replaced since the listing would be cached as the old one.
        generation => format!("{}?alt=media&generation={generation}", object_url(file)),
    };
    client.get(file, &url, limit, |body| store(body, cache, file, object, reach)).await
}

async fn store(
    mut body: Body<'_>,
    cache: &Cache,
    file: &Location,
    object: &Object,
    reach: &(dyn Fn(u64) + Sync),
) -> Attempt<PathBuf> {
    let mut draft = cache.draft()?;
    while let Some(chunk) = body.chunk().await? {
        draft.write(&chunk).await?;
        reach(body.received);
    }
    // Something in between may end a broken answer as if it were whole.
    if object.fetched_size().is_some_and(|size| body.unpacked != size) {
        return Err(Failure::passing(format!("got {} bytes instead of {}", body.unpacked, object.size)));
    }
    Ok(draft.keep(file, object).await?)
}

/// Also gives the body's length.
async fn json<T: DeserializeOwned>(at: &Location, body: Body<'_>) -> Attempt<(T, u64)> {
    let bytes = body.whole().await?;
    match serde_json::from_slice(&bytes) {
        Ok(value) => Ok((value, bytes.len() as u64)),
        Err(error) if error.is_eof() => Err(Failure::passing("the answer broke off")),
        Err(error) => Err(Error::unreadable(at, format!("the answer is not the storage API's: {error}")).into()),
    }
}

fn objects_url(at: &Location) -> String {
    format!("{}/storage/v1/b/{}/o", at.endpoint, escape(&at.bucket))
}

fn object_url(at: &Location) -> String {
    format!("{}/{}", objects_url(at), escape(&at.path))
}
