//! Runs commands in a node's container, but never while it boots.

use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use regex::Regex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

use super::{Docker, DockerError, Result};
use crate::util::tasks::Backoff;
use crate::util::text::{pattern, sanitize};

/// What kind and CAPD wait for too. On cgroup v2, a process that enters earlier breaks the node's cgroup set-up.
static BOOTED: LazyLock<Regex> = LazyLock::new(|| pattern("Reached target .*Multi-User System"));

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_OUTPUT: usize = 16 << 20;

/// Docker leaves a command running when its client goes, but closes its input. This ends the command then, however deflake ended.
const UNTIL_INPUT_CLOSES: &str = r#"exec 3<&0; (read -r _ <&3; kill "$$") >/dev/null 2>&1 & exec "$@""#;

pub(crate) struct NodeContainer {
    docker: Docker,
    id: String,
    /// The start that is known to have finished booting. A restarted container boots again.
    booted: Mutex<Option<Timestamp>>,
}

pub(crate) struct Output {
    pub status: i64,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Output {
    /// stdout, if the command succeeded.
    pub fn text(self) -> Result<String> {
        match self.status {
            0 => Ok(String::from_utf8_lossy(&self.stdout).into_owned()),
            status => Err(DockerError(format!(
                "exit status {status}: {}",
                sanitize(String::from_utf8_lossy(&self.stderr).trim(), 300)
            ))),
        }
    }
}

struct Exec {
    id: String,
    output: BoxStream<'static, Result<LogOutput>>,
    input: Pin<Box<dyn AsyncWrite + Send>>,
}

impl NodeContainer {
    pub fn new(docker: Docker, id: String) -> Self {
        Self { docker, id, booted: Mutex::default() }
    }

    pub async fn run(&self, argv: &[&str]) -> Result<Output> {
        self.run_with(argv, futures::stream::empty(), DEADLINE).await
    }

    /// The deadline starts once the node has booted.
    pub async fn run_with(
        &self,
        argv: &[&str],
        input: impl Stream<Item = Result<Bytes>>,
        deadline: Duration,
    ) -> Result<Output> {
        let exec = self.start(argv).await?;
        let outcome = tokio::time::timeout(deadline, self.finish(exec, input)).await;
        outcome.map_err(|_| DockerError(format!("the command took over {} s", deadline.as_secs())))?
    }

    /// Yields whenever a long-running command writes to stdout. Dropping the stream ends the command.
    pub async fn follow(&self, argv: &[&str]) -> Result<impl Stream<Item = Result<()>> + use<>> {
        let Exec { output, input, .. } =
            self.start(&[&["sh", "-c", UNTIL_INPUT_CLOSES, "deflake"], argv].concat()).await?;
        Ok(output.try_filter_map(move |chunk| {
            let _kept_open = &input;
            std::future::ready(Ok(matches!(chunk, LogOutput::StdOut { .. }).then_some(())))
        }))
    }

    async fn start(&self, argv: &[&str]) -> Result<Exec> {
        self.wait_until_booted().await?;
        let config = ExecConfig {
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let id = self.docker.api.create_exec(&self.id, config).await?.id;
        match self.docker.api.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => Ok(Exec { id, output: output.err_into().boxed(), input }),
            StartExecResults::Detached => Err(DockerError("Docker did not attach to the command".into())),
        }
    }

    async fn finish(&self, exec: Exec, content: impl Stream<Item = Result<Bytes>>) -> Result<Output> {
        let Exec { id, mut output, mut input } = exec;
        let write = async {
            let mut content = pin!(content);
            // A command that stops reading says why in its own output.
            while let Some(chunk) = content.try_next().await?
                && input.write_all(&chunk).await.is_ok()
            {}
            let _ = input.shutdown().await;
            Ok(())
        };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let read = async {
            while let Some(chunk) = output.try_next().await? {
                let sink = if matches!(chunk, LogOutput::StdErr { .. }) { &mut stderr } else { &mut stdout };
                sink.extend(chunk.into_bytes());
                if sink.len() > MAX_OUTPUT {
                    return Err(DockerError("the command wrote over 16 MiB".into()));
                }
            }
            Ok(())
        };
        tokio::try_join!(write, read)?;
        let mut backoff = Backoff::default();
        loop {
            // The output can end a moment before Docker has the exit status.
            let state = self.docker.api.inspect_exec(&id).await?;
            match state.exit_code.filter(|_| state.running != Some(true)) {
                Some(status) => return Ok(Output { status, stdout, stderr }),
                None => backoff.wait().await,
            }
        }
    }

    async fn wait_until_booted(&self) -> Result<()> {
        let mut booted = self.booted.lock().await;
        loop {
            let state = self.docker.api.inspect_container(&self.id, None).await?.state.unwrap_or_default();
            let started = state.started_at.filter(|_| state.running == Some(true)).and_then(|time| time.parse().ok());
            let started = started.ok_or_else(|| DockerError("the container is not running".into()))?;
            if *booted == Some(started) {
                return Ok(());
            }
            self.wait_for_boot_line(started).await?;
            *booted = Some(started);
        }
    }

    async fn wait_for_boot_line(&self, started: Timestamp) -> Result<()> {
        let options =
            LogsOptions { follow: true, stdout: true, stderr: true, timestamps: true, ..LogsOptions::default() };
        let mut lines = pin!(self.docker.api.logs(&self.id, Some(options)));
        while let Some(line) = lines.try_next().await? {
            let line = line.to_string();
            let time = line.split(' ').next().and_then(|time| time.parse::<Timestamp>().ok());
            if time.is_some_and(|time| time >= started) && BOOTED.is_match(&line) {
                return Ok(());
            }
        }
        Err(DockerError("the container's log ended before it had booted".into()))
    }
}
