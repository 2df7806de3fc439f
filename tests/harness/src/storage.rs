//! A fake Google Cloud Storage server for tests. It implements `objects.list` and `objects.get` of the JSON API, serves each
//! folder under its root as a bucket, and can inject faults.

#![allow(dead_code, clippy::unwrap_used, reason = "each test binary uses a part, and a broken stand-in should panic")]

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

const PAGE_SIZE: usize = 7;
const MAX_CONSECUTIVE_FAULTS: u8 = 2;
/// Google's page tokens are base64, so clients must percent-encode these characters.
const PAGE_TOKEN_PREFIX: &str = "+/=";

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// The percentage of responses that are 429, 503 or half a body. No resource fails more than twice in a row.
    pub percent: u64,
    /// Prefixes, as `bucket/path`, that always give 403.
    pub forbidden: Vec<String>,
    /// Prefixes, as `bucket/path`, that always give 500.
    pub broken: Vec<String>,
}

/// The running server, which stops listening when dropped.
pub struct StandIn {
    address: SocketAddr,
    server: Arc<Server>,
}

impl StandIn {
    pub fn serve(root: &Path, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Arc::new(Server { root: root.into(), faults, log: Mutex::default(), stopped: false.into() });
        let stand_in = Self { address: listener.local_addr().unwrap(), server: server.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !server.stopped.load(Ordering::SeqCst)).flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve_connection(&stream));
            }
        });
        stand_in
    }

    /// Returns `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the total size of all response bodies, including listings and errors.
    pub fn bytes_served(&self) -> u64 {
        self.server.log.lock().unwrap().bytes
    }

    /// Returns the requests so far, each as `list bucket/prefix`, `describe bucket/name` or `get bucket/name`.
    pub fn requests(&self) -> Vec<String> {
        self.server.log.lock().unwrap().requests.clone()
    }

    /// Returns how many faults were injected because of `Faults::percent`.
    pub fn faults_served(&self) -> usize {
        self.server.log.lock().unwrap().faults
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that waits for a connection.
        let _ = TcpStream::connect(self.address);
    }
}

struct Server {
    root: PathBuf,
    faults: Faults,
    log: Mutex<Log>,
    stopped: AtomicBool,
}

#[derive(Default)]
struct Log {
    requests: Vec<String>,
    bytes: u64,
    faults: usize,
    history: HashMap<String, ResourceHistory>,
}

#[derive(Default)]
struct ResourceHistory {
    requests: u64,
    consecutive_faults: u8,
}

#[derive(Clone, Copy)]
enum Fault {
    TooManyRequests,
    TruncatedBody,
    Unavailable,
}

struct Call {
    verb: &'static str,
    bucket: String,
    /// The object's name, or the listing's prefix.
    name: String,
    query: HashMap<String, String>,
}

impl Call {
    fn parse(line: &str) -> Option<Self> {
        let target = line.strip_prefix("GET /storage/v1/b/")?.split(' ').next()?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let query: HashMap<_, _> =
            pairs.map(|(key, value)| (key.into(), percent_decode(&value.replace('+', " ")))).collect();
        // As with Google, the slashes in a name must be escaped.
        let (verb, bucket, name) = match path.split('/').collect::<Vec<_>>()[..] {
            [bucket, "o"] => ("list", bucket, query.get("prefix").cloned().unwrap_or_default()),
            [bucket, "o", name] if query.get("alt").is_some_and(|alt| alt == "media") => {
                ("get", bucket, percent_decode(name))
            }
            [bucket, "o", name] => ("describe", bucket, percent_decode(name)),
            _ => return None,
        };
        let call = Self { verb, bucket: bucket.into(), name, query };
        (!call.bucket.is_empty() && !call.path().split('/').any(|name| name == "..")).then_some(call)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.bucket, self.name)
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}

struct Response {
    status: u16,
    body: Vec<u8>,
    /// Whether the server announces the whole body, sends half of it, and closes the connection.
    truncated: bool,
}

impl Response {
    fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, body: body.into(), truncated: false }
    }

    fn error(status: u16) -> Self {
        Self { status, ..Self::ok(json!({"error": {"code": status}}).to_string()) }
    }
}

impl Server {
    fn serve_connection(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        while let Some(request) = lines.next() {
            // Skips the headers, which end at an empty line.
            lines.find(String::is_empty);
            let Response { status, body, truncated } =
                Call::parse(&request).map_or(Response::error(404), |call| self.respond(&call));
            let sent = &body[..if truncated { body.len() / 2 } else { body.len() }];
            self.log.lock().unwrap().bytes += sent.len() as u64;
            let retry = if status == 429 { "Retry-After: 0\r\n" } else { "" };
            let head = format!("HTTP/1.1 {status} \r\nContent-Length: {}\r\n{retry}\r\n", body.len());
            stream.write_all(head.as_bytes())?;
            stream.write_all(sent)?;
            if truncated {
                break;
            }
        }
        Ok(())
    }

    fn respond(&self, call: &Call) -> Response {
        self.log.lock().unwrap().requests.push(format!("{} {}", call.verb, call.path()));
        for (prefixes, status) in [(&self.faults.forbidden, 403), (&self.faults.broken, 500)] {
            if prefixes.iter().any(|prefix| call.path().starts_with(prefix)) {
                return Response::error(status);
            }
        }
        let response = if call.verb == "list" { self.list(call) } else { self.get(call) };
        let response = response.unwrap_or(Response::error(404));
        match self.next_fault(call) {
            None => response,
            Some(Fault::TooManyRequests) => Response::error(429),
            Some(Fault::TruncatedBody) if !response.body.is_empty() => Response { truncated: true, ..response },
            Some(Fault::TruncatedBody | Fault::Unavailable) => Response::error(503),
        }
    }

    /// The choice depends only on the resource's own history, so the order of concurrent requests does not change it.
    fn next_fault(&self, call: &Call) -> Option<Fault> {
        let resource = format!("{} {} {}", call.verb, call.path(), call.parameter("pageToken"));
        let mut hasher = DefaultHasher::new();
        resource.hash(&mut hasher);
        let mut log = self.log.lock().unwrap();
        let history = log.history.entry(resource).or_default();
        history.requests += 1;
        history.requests.hash(&mut hasher);
        let hash = hasher.finish();
        if hash % 100 >= self.faults.percent || history.consecutive_faults >= MAX_CONSECUTIVE_FAULTS {
            history.consecutive_faults = 0;
            return None;
        }
        history.consecutive_faults += 1;
        log.faults += 1;
        let choices = [Fault::TooManyRequests, Fault::TruncatedBody, Fault::Unavailable];
        Some(choices[usize::try_from(hash / 100).unwrap() % choices.len()])
    }

    fn get(&self, call: &Call) -> Option<Response> {
        let bucket = self.root.join(&call.bucket);
        if call.name.starts_with('/') {
            return None;
        }
        let item = describe(&bucket, &call.name)?;
        if call.query.get("generation").is_some_and(|generation| item["generation"] != *generation) {
            return None;
        }
        Some(Response::ok(if call.verb == "get" {
            fs::read(bucket.join(&call.name)).ok()?
        } else {
            item.to_string().into()
        }))
    }

    fn list(&self, call: &Call) -> Option<Response> {
        let bucket = self.root.join(&call.bucket);
        if !bucket.is_dir() {
            return None;
        }
        let prefix = &call.name;
        let delimiter = call.parameter("delimiter");
        let mut names = Vec::new();
        if !prefix.starts_with('/') {
            walk(&bucket, &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)], &mut names);
        }
        // Each entry is a name, and whether it is a common prefix.
        let entries: BTreeSet<(&str, bool)> = names
            .iter()
            .filter(|name| name.starts_with(prefix) && name.as_str() >= call.parameter("startOffset"))
            .map(|name| match name[prefix.len()..].find(delimiter) {
                Some(end) if !delimiter.is_empty() => (&name[..prefix.len() + end + delimiter.len()], true),
                _ => (name.as_str(), false),
            })
            .collect();

        let start = call.parameter("pageToken").trim_start_matches(PAGE_TOKEN_PREFIX).parse().unwrap_or(0);
        let mut items = Vec::new();
        let mut prefixes = Vec::new();
        for &(name, common) in entries.iter().skip(start).take(PAGE_SIZE) {
            if common { prefixes.push(json!(name)) } else { items.extend(describe(&bucket, name)) }
        }
        let mut page = json!({});
        for (field, values) in [("items", items), ("prefixes", prefixes)] {
            if !values.is_empty() {
                page[field] = values.into();
            }
        }
        if start + PAGE_SIZE < entries.len() {
            page["nextPageToken"] = format!("{PAGE_TOKEN_PREFIX}{}", start + PAGE_SIZE).into();
        }
        // As with Google, a client that forgets a field in `fields` does not get it.
        let fields = call.parameter("fields");
        page.as_object_mut()?.retain(|field, _| fields.is_empty() || fields.contains(field.as_str()));
        Some(Response::ok(page.to_string()))
    }
}

fn describe(bucket: &Path, name: &str) -> Option<Value> {
    let file = fs::metadata(bucket.join(name)).ok().filter(fs::Metadata::is_file)?;
    // The length is added because two writes within one clock tick have the same modification time.
    let generation = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros() + u128::from(file.len()) + 1;
    Some(json!({"name": name, "size": file.len().to_string(), "generation": generation.to_string()}))
}

/// `folder` is empty, or ends in a slash. Symbolic links are followed, so runs can share their files.
fn walk(bucket: &Path, folder: &str, names: &mut Vec<String>) {
    for entry in fs::read_dir(bucket.join(folder)).into_iter().flatten().flatten() {
        let name = format!("{folder}{}", entry.file_name().to_string_lossy());
        if !entry.file_type().unwrap().is_file() && entry.path().is_dir() {
            walk(bucket, &format!("{name}/"), names);
        } else {
            names.push(name);
        }
    }
}

fn percent_decode(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (hex, rest) = part.split_at(2);
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).unwrap()
}
