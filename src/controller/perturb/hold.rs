//! Keeps processes frozen, or a container slow, in a way that ends by itself if deflake is killed or hangs.
//!
//! deflake never does the freezing. A shell does, and undoes it when its stdin closes, when it is told to stop, or when its time is up.

use std::any::Any;
use std::process::Stdio;

use futures::StreamExt;
use jiff::SignedDuration;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::node::docker::{NodeContainer, until_input_closes};

/// Its arguments are a time limit, the command that begins the hold, the command that ends it, and the IDs to pass to each. It prints a
/// line once the hold is on for any ID, since a process can end between being listed and being frozen.
const SCRIPT: &str = r#"seconds=$1 begin=$2 end=$3; shift 3
trap 'trap "" HUP INT TERM; for id; do $end "$id"; done >/dev/null 2>&1' EXIT
trap exit HUP INT TERM PIPE
for id; do $begin "$id" >/dev/null 2>&1 && held=1; done
[ -n "$held" ] || exit
echo; sleep "$seconds" >/dev/null 2>&1 & wait $!"#;

/// The two commands of one kind of hold.
pub(super) struct Method {
    begin: &'static str,
    end: &'static str,
}

pub(super) const FREEZE_PROCESS: Method = Method { begin: "kill -STOP", end: "kill -CONT" };
pub(super) const FREEZE_CONTAINER: Method = Method {
    begin: "ctr --namespace k8s.io tasks kill --all --signal SIGSTOP",
    end: "ctr --namespace k8s.io tasks kill --all --signal SIGCONT",
};
/// The kubelet starts the container again.
pub(super) const FREEZE_AND_KILL_CONTAINER: Method =
    Method { end: "ctr --namespace k8s.io tasks kill --all --signal SIGKILL", ..FREEZE_CONTAINER };
/// 2% of a CPU. A paused container would refuse `docker exec`, which a slow one does not.
pub(super) const STARVE_NODE: Method =
    Method { begin: "docker update --cpu-quota 2000", end: "docker update --cpu-quota -1" };

/// Dropping it ends the hold.
pub(super) type Hold = Box<dyn Any + Send>;

impl Method {
    fn command_line(&self, ids: &[String], length: SignedDuration) -> Vec<String> {
        let limit = (length.as_secs() + 1).to_string();
        let start = ["sh", "-c", SCRIPT, "hold", &limit, self.begin, self.end].map(String::from);
        [&start, ids].concat()
    }

    fn failure(&self) -> String {
        format!("`{}` failed", self.begin)
    }

    /// Returns once the hold is on.
    pub async fn on_the_host(&self, ids: &[String], length: SignedDuration) -> Result<Hold, String> {
        let line = self.command_line(ids, length);
        let words = until_input_closes(&line.iter().map(String::as_str).collect::<Vec<_>>());
        let mut command = Command::new(words[0]);
        // In a group of its own, it outlives a signal that kills deflake's.
        command.args(&words[1..]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut shell = command.spawn().map_err(|error| format!("cannot run sh: {error}"))?;
        shell.stdout.as_mut().ok_or_else(|| self.failure())?.read_u8().await.map_err(|_| self.failure())?;
        Ok(Box::new(shell))
    }

    pub async fn in_node(&self, node: &NodeContainer, ids: &[String], length: SignedDuration) -> Result<Hold, String> {
        let line = self.command_line(ids, length);
        let output = node.follow(&line.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let mut output = Box::pin(output.map_err(|error| error.0)?);
        output.next().await.ok_or_else(|| self.failure())?.map_err(|error| error.0)?;
        Ok(Box::new(output))
    }
}
