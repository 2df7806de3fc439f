//! Tests downloads against the fake storage server, and against scripted responses for faults that the fake cannot produce.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;
use harness::storage::{Faults, StandIn};

const RUN: &str = "logs/e2e/1";

struct Fixture {
    folder: TempDir,
    storage: Storage,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let limits = Limits { first_retry_delay: Duration::from_millis(1), ..Limits::default() };
        let cache = Cache::open(folder.path().join("cache")).unwrap();
        Self { folder, storage: Storage { client: Client::new(limits).unwrap(), cache } }
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let file = self.folder.path().join("ci").join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    fn put_run(&self, run: &str, started: i64) {
        self.put(&format!("{run}/started.json"), format!(r#"{{"timestamp": {started}}}"#));
        self.put(&format!("{run}/finished.json"), format!(r#"{{"timestamp": {}}}"#, started + 50));
    }

    fn serve(&self, faults: Faults) -> StandIn {
        StandIn::serve(self.folder.path(), faults)
    }

    /// Returns the path of each run, or its error.
    async fn runs(&self, server: &StandIn, job: &str, since: i64) -> Vec<String> {
        let runs =
            self.storage.runs(&location(&server.url(), job), Timestamp::from_second(since).unwrap()).await.unwrap();
        runs.into_iter().map(|run| run.map_or_else(|error| error.to_string(), |run| run.path)).collect()
    }

    async fn fetch(&self, url: &str, object: &Object) -> Result<String> {
        let file = self.storage.fetch(&location(url, RUN), std::slice::from_ref(object), &|_| {}).await.remove(0)?;
        Ok(fs::read_to_string(file).unwrap())
    }

    fn count_cached(&self, folder: &str) -> usize {
        fs::read_dir(self.folder.path().join("cache").join(folder)).unwrap().count()
    }
}

fn location(url: &str, path: &str) -> Location {
    Location { endpoint: url.into(), bucket: "ci".into(), path: path.into(), site: None }
}

fn flaky() -> Faults {
    Faults { percent: 50, ..Faults::default() }
}

fn object(size: u64) -> Object {
    Object { path: "../../a.log".into(), size, generation: 1, compressed: false }
}

/// Sends one response on each connection, and records the requests. A response that ends in `…` stalls there.
async fn serve_responses(responses: &[&str]) -> (String, Arc<Mutex<Vec<String>>>) {
    serve_raw_responses(responses.iter().map(|&response| response.into()).collect()).await
}

async fn serve_raw_responses(responses: Vec<Vec<u8>>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded = requests.clone();
    tokio::spawn(async move {
        let mut stalled = Vec::new();
        for response in responses.iter().cycle() {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while stream.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            recorded.lock().unwrap().push(request);
            let part = response.strip_suffix("…".as_bytes());
            stream.write_all(part.unwrap_or(response)).await.unwrap();
            if part.is_some() {
                stalled.push(stream);
            }
        }
    });
    (url, requests)
}

/// The response has no Content-Length, so the body ends when the connection does.
fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\n\r\n{body}")
}

#[tokio::test]
async fn a_run_is_downloaded_completely_despite_paging_and_faults() {
    let fixture = Fixture::new();
    let mut names: Vec<_> = (0..40).map(|n| format!("artifacts/{n}/a b+%41?#é.log")).collect();
    names.sort();
    for name in &names {
        fixture.put(&format!("{RUN}/{name}"), name.repeat(999));
    }
    fixture.put(&format!("{RUN}0/of-another-run.log"), "");
    let server = fixture.serve(flaky());
    let total = AtomicU64::new(0);
    let run = location(&server.url(), RUN);

    let objects = fixture.storage.list(&run).await.unwrap();
    let files = fixture.storage.fetch(&run, &objects, &|bytes| _ = total.fetch_add(bytes, Relaxed)).await;

    assert_eq!(objects.iter().map(|object| object.path.clone()).collect::<Vec<_>>(), names);
    for (name, file) in names.iter().zip(files) {
        let file = file.unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), name.repeat(999));
        let modes: Vec<_> =
            file.ancestors().map(|path| path.metadata().unwrap().permissions().mode() & 0o777).collect();
        assert_eq!(modes[..3], [0o600, 0o700, 0o700]);
    }
    assert_eq!(total.into_inner(), objects.iter().map(|object| object.size).sum::<u64>());
    assert!(server.faults_served() > 10);
    assert_eq!((fixture.count_cached("objects"), fixture.count_cached("drafts")), (40, 0));
}

#[tokio::test]
async fn the_cache_serves_a_file_until_its_generation_changes() {
    let fixture = Fixture::new();
    let server = fixture.serve(Faults::default());
    let file = location(&server.url(), "a.log");
    for (content, write, downloads) in [("one", true, 1), ("one", false, 1), ("three", true, 2), ("", true, 3)] {
        if write {
            fixture.put("a.log", content);
        }
        assert_eq!(fs::read_to_string(fixture.storage.fetch_one(&file).await.unwrap()).unwrap(), content);
        assert_eq!(server.requests().iter().filter(|request| *request == "get ci/a.log").count(), downloads);
    }
}

#[tokio::test]
async fn errors_say_what_to_do_and_only_server_errors_are_retried() {
    let fixture = Fixture::new();
    fixture.put("a.log", "");
    let server =
        fixture.serve(Faults { percent: 0, forbidden: vec!["ci/private".into()], broken: vec!["ci/down".into()] });
    for (path, advice, requests) in [("private", "gcloud storage cp -r", 1), ("gone", "nothing", 2), ("down", "500", 9)]
    {
        let error = fixture.storage.list(&location(&server.url(), path)).await.unwrap_err().to_string();
        assert!(error.contains(advice) && error.contains(&format!("gs://ci/{path}")), "{error}");
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_not_asked_for_everything() {
    let fixture = Fixture::new();
    for build in 0..99 {
        fixture.put_run(&format!("logs/e2e/1{build}"), 9);
    }
    let server = fixture.serve(Faults { broken: vec![format!("ci/{RUN}")], ..Faults::default() });
    let objects = vec![Object { path: "a.log".into(), ..object(1) }; 99];
    let files = fixture.storage.fetch(&location(&server.url(), RUN), &objects, &|_| {}).await;
    assert!(matches!(files[..], [Err(Error::Unavailable { .. }), .., Err(Error::GaveUp(_))]));
    let runs = fixture.runs(&server, "logs/e2e", 0).await;
    assert!(
        runs.len() == MAX_CONSECUTIVE_FAILURES + 1 && runs[MAX_CONSECUTIVE_FAILURES].contains("older runs"),
        "{runs:?}"
    );
}

#[tokio::test]
async fn a_jobs_recent_finished_runs_are_found_without_reading_the_old_ones() {
    let fixture = Fixture::new();
    for build in 1..=103 {
        fixture.put_run(&format!("logs/e2e/{build}"), build * 100);
    }
    fixture.put_run("logs/e2e/96", 9_950);
    fixture.put("logs/e2e/104/finished.json", r#"{"timestamp": 10400}"#);
    fixture.put("logs/e2e/105/started.json", r#"{"timestamp": 10500}"#);
    fixture.put("logs/e2e/latest-build.txt", "105");
    let server =
        fixture.serve(Faults { forbidden: vec!["ci/logs/e2e/102/".into(), "ci/logs/e2e/93/".into()], ..flaky() });

    let mut runs = fixture.runs(&server, "logs/e2e", 9_900).await;

    assert!(runs.remove(2).contains("gs://ci/logs/e2e/102/started.json is denied"));
    assert_eq!(runs, [104, 103, 101, 100, 99, 96].map(|build| format!("logs/e2e/{build}")));
    assert!(!server.requests().iter().any(|request| request.contains("/80/")));
}

#[tokio::test]
async fn pointers_lead_to_the_runs_of_pull_requests() {
    let fixture = Fixture::new();
    let run = "pr-logs/pull/org_repo/34/e2e/7";
    fixture.put_run(run, 100);
    fixture.put("pr-logs/directory/e2e/7.txt", format!("gs://ci/{run}\n"));
    fixture.put("pr-logs/directory/e2e/8.txt", "https://elsewhere.test/");
    fixture.put("pr-logs/directory/e2e/latest-build.txt", "8");
    let server = fixture.serve(flaky());

    let runs = fixture.runs(&server, "pr-logs/directory/e2e", 0).await;
    assert!(matches!(&runs[..], [bad, good] if bad.contains("names no run") && good == run), "{runs:?}");

    let pointer = location(&server.url(), "pr-logs/directory/e2e/7");
    let objects = fixture.storage.list(&pointer).await.unwrap();
    assert!(matches!(fixture.storage.fetch(&pointer, &objects, &|_| {}).await[..], [Ok(_), Ok(_)]));
}

#[tokio::test]
async fn disconnects_stalls_and_truncated_bodies_are_retried() {
    let mut fixture = Fixture::new();
    let limits = Limits { read_timeout: Duration::from_millis(300), ..fixture.storage.client.limits };
    fixture.storage.client = Client::new(limits).unwrap();
    let timeout = "HTTP/1.1 408 \r\n\r\n";
    let (url, requests) = serve_responses(&["", "…", &ok("wh…"), timeout, &ok("wh"), &ok("whole")]).await;
    assert_eq!(fixture.fetch(&url, &object(5)).await.unwrap(), "whole");
    let request = requests.lock().unwrap().remove(0);
    assert!(request.starts_with("GET /storage/v1/b/ci/o/logs%2Fe2e%2F1%2F..%2F..%2Fa.log?alt=media&generation=1 "));
    assert_eq!((fixture.count_cached("objects"), fixture.count_cached("drafts")), (1, 0));
}

#[tokio::test]
async fn retry_after_is_waited_for() {
    let (url, _) = serve_responses(&["HTTP/1.1 429 \r\nRetry-After: 1\r\n\r\n", &ok("a")]).await;
    let fixture = Fixture::new();
    let start = Instant::now();
    fixture.fetch(&url, &object(1)).await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_file_that_the_server_decompresses_may_have_any_length_up_to_the_limit() {
    let mut fixture = Fixture::new();
    let page = r#"{"items": [{"name": "logs/e2e/1/a", "size": "3", "generation": "5", "contentEncoding": "gzip"}]}"#;
    let (url, _) = serve_responses(&[&ok(&page[..20]), &ok(page), &ok("unpacked"), &ok("unpacked")]).await;
    let objects = fixture.storage.list(&location(&url, RUN)).await.unwrap();
    fixture.storage.client.limits.object_bytes = 7;
    assert!(matches!(fixture.fetch(&url, &object(8)).await, Err(Error::TooLarge { .. })));
    assert!(matches!(fixture.fetch(&url, &objects[0]).await, Err(Error::TooLarge { .. })));
    fixture.storage.client.limits.object_bytes = 8;
    assert_eq!(fixture.fetch(&url, &objects[0]).await.unwrap(), "unpacked");
}

#[tokio::test]
async fn gzip_is_decompressed_validated_and_size_limited() {
    let mut fixture = Fixture::new();
    let log = (0..50_000).map(|n| n.to_string()).collect::<Vec<_>>().join("\n");
    let head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n";
    let mut encoder = GzEncoder::new(head.to_vec(), flate2::Compression::fast());
    encoder.write_all(log.as_bytes()).unwrap();
    let whole = encoder.finish().unwrap();
    let cuts = [head.len(), head.len() + 5, whole.len() / 2, whole.len() - 1, whole.len()];
    let (url, _) = serve_raw_responses(cuts.map(|end| whole[..end].to_vec()).into()).await;
    let compressed = Object { compressed: true, generation: 0, ..object((whole.len() - head.len()) as u64) };

    assert!(fixture.fetch(&url, &compressed).await.unwrap() == log);
    fixture.storage.client.limits.object_bytes = log.len() as u64 - 1;
    assert!(matches!(fixture.fetch(&url, &compressed).await, Err(Error::TooLarge { .. })));
}

#[tokio::test]
async fn concatenated_and_empty_gzip_files_are_read_completely() {
    for members in [&["one", "two"][..], &[""]] {
        let mut response = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n".to_vec();
        for member in members {
            let mut encoder = GzEncoder::new(&mut response, flate2::Compression::fast());
            encoder.write_all(member.as_bytes()).unwrap();
            encoder.finish().unwrap();
        }
        let (url, _) = serve_raw_responses(vec![response]).await;
        let compressed = Object { compressed: true, ..object(1) };
        assert_eq!(Fixture::new().fetch(&url, &compressed).await.unwrap(), members.concat());
    }
}

#[tokio::test]
async fn the_error_after_the_last_attempt_names_the_cause() {
    let mut fixture = Fixture::new();
    let limits = Limits { attempts: 2, read_timeout: Duration::from_millis(300), ..fixture.storage.client.limits };
    fixture.storage.client = Client::new(limits).unwrap();
    for (response, cause) in [
        ("…", "the server did not answer in time"),
        ("HTTP/1.1 200 OK\r\n\r\nwh…", "the response stalled"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwh", "the response was cut off"),
        ("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nthis is plain text", "the response is not valid gzip"),
    ] {
        let (url, _) = serve_responses(&[response]).await;
        let error = fixture.fetch(&url, &object(5)).await.unwrap_err().to_string();
        assert!(error.contains(&format!("in 2 attempts: {cause}")), "{error}");
    }
}

#[tokio::test]
async fn unusable_responses_fail_the_listing() {
    let fixture = Fixture::new();
    let (elsewhere, followed) = serve_responses(&[&ok("{}")]).await;
    for (response, cause) in [
        (ok(r#"{"nextPageToken": "again"}"#), "repeats a page"),
        (ok("<html>"), "not the storage API's"),
        (format!("HTTP/1.1 302 Found\r\nLocation: {elsewhere}/\r\n\r\n"), "302 Found"),
        ("HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\n".into(), "only as br"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n".into(), "over the limit"),
    ] {
        let error =
            fixture.storage.list(&location(&serve_responses(&[&response]).await.0, RUN)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(followed.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_listing_is_bounded_in_pages_and_in_bytes() {
    let mut fixture = Fixture::new();
    for n in 0..30 {
        fixture.put(&format!("{RUN}/{n}"), "");
    }
    let server = fixture.serve(Faults::default());
    let defaults = fixture.storage.client.limits;
    for limits in [Limits { listing_pages: 2, ..defaults }, Limits { listing_bytes: 500, ..defaults }] {
        fixture.storage.client.limits = limits;
        assert!(matches!(fixture.storage.list(&location(&server.url(), RUN)).await, Err(Error::ListingTooLong(_))));
    }
}
