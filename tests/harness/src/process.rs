//! Commands and long-running programs.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{logs, wait_for};

pub trait Run {
    /// Gives trimmed stdout, or stderr if the command fails.
    fn attempt_with(&mut self, input: &[u8]) -> Result<String, String>;

    /// Starts the command in the background, with its output appended to a log of this name.
    fn start(&mut self, log_name: &str) -> Process;

    fn attempt(&mut self) -> Result<String, String> {
        self.attempt_with(&[])
    }

    #[track_caller]
    fn succeed(&mut self) -> String {
        self.attempt().unwrap_or_else(|error| panic!("{error}"))
    }
}

impl Run for Command {
    fn attempt_with(&mut self, input: &[u8]) -> Result<String, String> {
        let mut child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stderr) + &text(&output.stdout))
        }
    }

    fn start(&mut self, log_name: &str) -> Process {
        let log = logs().join(format!("{log_name}.log"));
        let file = fs::File::options().create(true).append(true).open(&log).unwrap();
        let earlier = file.metadata().unwrap().len().try_into().unwrap();
        let child = self.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Process { child, log, earlier }
    }
}

/// A program that runs until it is stopped or the lab ends.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// How much of the log was there before it started.
    earlier: usize,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.child.try_wait().unwrap())
    }

    /// For a program that runs for long, and has a time limit of its own.
    pub fn wait_without_limit(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.earlier..]).into_owned()
    }
}
