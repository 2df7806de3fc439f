//! Runs commands in a node's container, as `docker exec` does, after waiting for the node to finish booting.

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
use crate::util::text::{MAX_ERROR_LENGTH, pattern, sanitize};

/// The log line that shows that a node has booted. kind and CAPD wait for the same line, because on cgroup v2 a process that
/// enters the container earlier breaks the node's cgroup set-up.
static BOOTED: LazyLock<Regex> = LazyLock::new(|| pattern("Reached target .*Multi-User System"));

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_OUTPUT_MIB: usize = 16;
const MAX_OUTPUT_BYTES: usize = MAX_OUTPUT_MIB * 1024 * 1024;

/// A shell script that runs its arguments as a command, and kills the command when stdin closes. When a client disconnects,
/// Docker closes the command's stdin but leaves it running, so without this script the command would outlive deflake.
const UNTIL_INPUT_CLOSES: &str = r#"exec 3<&0; (read -r _ <&3; kill "$$") >/dev/null 2>&1 & exec "$@""#;

/// The command line that runs `argv` until its stdin closes.
pub(crate) fn until_input_closes<'a>(argv: &[&'a str]) -> Vec<&'a str> {
    [&["sh", "-c", UNTIL_INPUT_CLOSES, "sh"], argv].concat()
}

pub(crate) struct NodeContainer {
    docker: Docker,
    id: String,
    /// The container's start time, once that start is known to have finished booting. A restarted container boots again.
    booted: Mutex<Option<Timestamp>>,
}

pub(crate) struct Output {
    pub status: i64,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Output {
    /// Returns stdout if the command succeeded, and otherwise an error that quotes stderr.
    pub fn text(self) -> Result<String> {
        match self.status {
            0 => Ok(String::from_utf8_lossy(&self.stdout).into_owned()),
            status => Err(DockerError(format!(
                "exit status {status}: {}",
                sanitize(String::from_utf8_lossy(&self.stderr).trim(), MAX_ERROR_LENGTH)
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

    /// Runs a command with `input` as its stdin. The deadline starts once the node has booted.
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
        let Exec { output, input, .. } = self.start(&until_input_closes(argv)).await?;
        Ok(output.try_filter_map(move |chunk| {
            // The stream owns stdin, because closing stdin ends the command.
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
        let Exec { id, output, mut input } = exec;
        let ((), (stdout, stderr)) = tokio::try_join!(write_input(&mut input, content), read_output(output))?;
        Ok(Output { status: self.exit_status(&id).await?, stdout, stderr })
    }

    /// Polls, because a command's output can end a moment before Docker has its exit status.
    async fn exit_status(&self, exec_id: &str) -> Result<i64> {
        let mut backoff = Backoff::default();
        loop {
            let state = self.docker.api.inspect_exec(exec_id).await?;
            if state.running != Some(true)
                && let Some(status) = state.exit_code
            {
                return Ok(status);
            }
            backoff.wait().await;
        }
    }

    async fn wait_until_booted(&self) -> Result<()> {
        let mut booted = self.booted.lock().await;
        // The container may restart during the wait, so its start time is read again afterwards.
        loop {
            let started = self.start_time().await?;
            if *booted == Some(started) {
                return Ok(());
            }
            self.wait_for_boot_line(started).await?;
            *booted = Some(started);
        }
    }

    async fn start_time(&self) -> Result<Timestamp> {
        let state = self.docker.api.inspect_container(&self.id, None).await?.state.unwrap_or_default();
        match state.started_at.and_then(|time| time.parse().ok()) {
            Some(started) if state.running == Some(true) => Ok(started),
            _ => Err(DockerError("the container is not running".into())),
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
        Err(DockerError("the container's log ended before the node had booted".into()))
    }
}

/// Writes the content to a command's stdin, and then closes stdin.
async fn write_input(stdin: &mut (impl AsyncWrite + Unpin), content: impl Stream<Item = Result<Bytes>>) -> Result<()> {
    let mut content = pin!(content);
    while let Some(chunk) = content.try_next().await? {
        // A failed write is not reported, because a command that stops reading says why in its own output.
        if stdin.write_all(&chunk).await.is_err() {
            break;
        }
    }
    let _ = stdin.shutdown().await;
    Ok(())
}

/// Returns a command's stdout and stderr.
async fn read_output(mut output: BoxStream<'static, Result<LogOutput>>) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    while let Some(chunk) = output.try_next().await? {
        let buffer = if matches!(chunk, LogOutput::StdErr { .. }) { &mut stderr } else { &mut stdout };
        buffer.extend(chunk.into_bytes());
        if buffer.len() > MAX_OUTPUT_BYTES {
            return Err(DockerError(format!("the command wrote over {MAX_OUTPUT_MIB} MiB")));
        }
    }
    Ok((stdout, stderr))
}
