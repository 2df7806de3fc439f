//! `deflake wait apiserver`: polls `/readyz` until the API server is ready, and diagnoses a timeout.

use std::error::Error;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use futures::future::{Fuse, FusedFuture, FutureExt};
use kube::{Client, Config};

use super::{Outcome, Progress};
use crate::api::{Coverage, Link};
use crate::cluster::probe::{Ready, check_readyz};
use crate::cluster::{Target, client};
use crate::facts::{ApiserverLog, ClusterId, ClusterUpdate, Observation, Update};
use crate::offline::parse::open_text_file;
use crate::report::Report;
use crate::rules::{Diagnosis, DiagnosisTracker, Engine, EngineOptions, Finding, apiserver_ref};
use crate::util::net::is_loopback;
use crate::util::tasks::now;
use crate::util::text::list;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The rest of a longer log line is skipped.
const MAX_LINE: u64 = 64 << 10;

#[derive(Args, Debug)]
#[group(id = "apiserver")]
pub(crate) struct Options {
    /// The API server's URL, in place of a kubeconfig
    #[arg(long, value_name = "URL", conflicts_with_all = ["kubeconfig", "context"])]
    server: Option<http::Uri>,

    /// A bearer token for --server
    #[arg(long, value_name = "TOKEN", env = "DEFLAKE_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The CA of --server. Without one the certificate is not checked, so a token is then sent only to loopback
    #[arg(long, value_name = "FILE", requires = "server")]
    certificate_authority: Option<PathBuf>,

    /// Send the token to any --server without checking its certificate
    #[arg(long, requires = "server", conflicts_with = "certificate_authority")]
    insecure_skip_tls_verify: bool,

    /// The API server's log, which is read on a timeout to find what holds it up
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

impl Options {
    fn direct_client(&self, server: &http::Uri) -> Result<Client, Box<dyn Error>> {
        let (Some("https" | "http"), Some(host)) = (server.scheme_str(), server.host()) else {
            return Err("--server must be a URL such as https://127.0.0.1:6443".into());
        };
        let mut config = Config::new(server.clone());
        if let Some(path) = &self.certificate_authority {
            use rustls::pki_types::CertificateDer;
            use rustls::pki_types::pem::PemObject;
            let certificates = CertificateDer::pem_file_iter(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            config.root_cert =
                Some(certificates.map_while(Result::ok).map(|certificate| certificate.to_vec()).collect());
        }
        config.accept_invalid_certs = config.root_cert.is_none();
        if let Some(token) = self.token.as_deref().map(str::trim) {
            let is_unverified = config.accept_invalid_certs || server.scheme_str() == Some("http");
            if is_unverified && !is_loopback(host) && !self.insecure_skip_tls_verify {
                return Err(
                    "a token needs an https --server with --certificate-authority, or --insecure-skip-tls-verify"
                        .into(),
                );
            }
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err("the token may contain only printable ASCII characters, and no spaces".into());
            }
            config.auth_info.token = Some(token.to_owned().into());
        }
        Ok(client(config)?)
    }
}

pub(super) async fn wait(
    target: &Target,
    options: Options,
    timeout: Duration,
    progress: &mut Progress,
) -> Result<Outcome, Box<dyn Error>> {
    let client = match &options.server {
        Some(server) => options.direct_client(server)?,
        None => target.client().await?.0,
    };
    let mut engine = Engine::new(std::sync::Arc::default(), EngineOptions::default(), DiagnosisTracker::default());
    engine.observe(Observation::new(now(), Update::ClusterAdded(ClusterId::home())));
    let mut last_error = "no answer yet".to_owned();
    progress.awaited = "the API server to answer".into();
    if tokio::time::timeout(timeout, poll(&client, &mut engine, &mut last_error, progress)).await.is_ok() {
        return Ok(Ok("The API server is ready".into()));
    }
    let mut gaps = Vec::new();
    if let Some(path) = &options.log {
        match read_log(path) {
            Ok(log) => engine.observe(Observation::of_cluster(
                now(),
                &ClusterId::home(),
                ClusterUpdate::ApiserverLog(log.into()),
            )),
            Err(error) => gaps.push(format!("Cannot read {}: {error}", path.display())),
        }
    }
    Ok(Err(diagnose(engine, &last_error, gaps)))
}

/// Returns once the server is ready. Fetching the reason of each failed check can take seconds, so it runs beside the polling.
async fn poll(client: &Client, engine: &mut Engine, last_error: &mut String, progress: &mut Progress) {
    let mut reasons = std::collections::BTreeMap::new();
    let mut explaining = Box::pin(Fuse::terminated());
    loop {
        let mut answer = std::pin::pin!(check_readyz(client));
        let answer = loop {
            tokio::select! {
                answer = &mut answer => break answer,
                explained = &mut explaining, if !explaining.is_terminated() => reasons = explained,
            }
        };
        match answer {
            Ok(Ready::Yes) => return,
            Ok(Ready::No(mut failing)) => {
                progress.waiting_for(format!("the API server's checks: {}", list(failing.keys())));
                if explaining.is_terminated() {
                    explaining.set(Ready::No(failing.clone()).explained(client).fuse());
                }
                for (name, reason) in &mut failing {
                    if let Some(known) = reasons.get(name) {
                        reason.clone_from(known);
                    }
                }
                engine.observe(Observation::of_cluster(now(), &ClusterId::home(), ClusterUpdate::Readiness(failing)));
            }
            // The last failed checks are kept, because a post-start hook that fails makes the API server exit.
            Err(error) => {
                progress.waiting_for(format!("the API server to answer: {error}"));
                *last_error = error.message;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn read_log(path: &Path) -> std::io::Result<ApiserverLog> {
    let mut file = BufReader::new(open_text_file(path)?);
    let mut log = ApiserverLog::new(&path.display().to_string());
    let mut line = Vec::new();
    while file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            file.skip_until(b'\n')?;
        }
        log.read_line(log.lines + 1, &String::from_utf8_lossy(&line));
        line.clear();
    }
    Ok(log)
}

/// Builds the report for a timeout. If no rule finds a cause, the report has one Undetermined diagnosis.
fn diagnose(mut engine: Engine, last_error: &str, gaps: Vec<String>) -> Report {
    let id = ClusterId::home();
    let time = now();
    let failing = list(engine.world().clusters.values().flat_map(|facts| facts.readiness.failing.keys()));
    engine.ignore_grace_periods();
    engine.evaluate(&id, time);
    if engine.tracker.published().next().is_none() {
        let observed = if failing.is_empty() { last_error.to_owned() } else { format!("these checks fail: {failing}") };
        let summary = "The API server is not ready, and the evidence does not say why.".into();
        let advice = "Pass the API server's log with --log to find the cause. A 401 or 403 can mean that its RBAC rules are not loaded yet, \
            or that it needs a token.";
        let mut finding = Finding::undetermined(apiserver_ref(), summary, advice);
        finding.chain.push(Link::new(time, apiserver_ref(), observed));
        engine.add_findings(&id, vec![finding], time);
    }
    let unreachable = usize::from(failing.is_empty());
    Report::new(
        engine.tracker.published().map(Diagnosis::to_object).collect(),
        Some(Coverage { clusters_watched: 1, clusters_unreachable: unreachable, gaps, ..Coverage::default() }),
    )
}
