//! Runs the user's command, forwards signals to it, and exits the same way, so that it behaves as it would without deflake.
//!
//! The witness is a helper process in deflake's process group. If it received a signal too, the signal was sent to the whole group.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::iterator::Signals;

use super::witness::Witness;

pub(super) const FORWARDED_SIGNALS: [Signal; 7] = [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];
/// How long to wait after a signal, so that its sender can finish signalling other processes. `timeout` signals its child and
/// then the process group, and systemd signals each process in turn.
const SIGNAL_SETTLE_TIME: Duration = Duration::from_millis(50);
const STOP_SIGNALS: [Signal; 4] = [SIGINT, SIGTERM, SIGQUIT, SIGHUP];
/// A script that passes a signal on can deliver it twice at once. One that comes this much later is someone who insists.
const REPEAT_AFTER: Duration = Duration::from_secs(1);

/// A command that has exited or was killed by a signal.
pub(super) struct ExitedCommand {
    status: ExitStatus,
    signals: Option<Signals>,
    /// When each of `STOP_SIGNALS` first arrived.
    stop_requests: BTreeMap<i32, Instant>,
    /// A SIGINT has arrived since the command exited.
    has_late_sigint: bool,
}

/// Runs the command until it exits, and forwards each signal that the command did not receive itself. `on_start` gets its process
/// ID, and `on_stop_request` is called at the first signal that asks it to stop.
pub(super) fn supervise(
    program: &OsString,
    args: &[OsString],
    on_start: impl FnOnce(i32),
    mut on_stop_request: impl FnMut(),
) -> io::Result<ExitedCommand> {
    let mut witness = Witness::start().ok();
    let mut signals = Signals::new([SIGCHLD as i32, SIGTERM as i32]).ok();
    let mut child = Command::new(program).args(args).spawn()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    on_start(pid.as_raw());
    let mut stop_requests = BTreeMap::new();
    if let Some(signals) = &mut signals {
        // These handlers are installed after the spawn. Otherwise a signal that deflake inherited as ignored, as under nohup,
        // would be reset to its default action in the command.
        // SIGXFSZ is caught because it would kill deflake if a report exceeded `ulimit -f`.
        for signal in FORWARDED_SIGNALS.into_iter().chain([SIGXFSZ]) {
            let _ = signals.add_signal(signal as i32);
        }
        while let Ok(None) = child.try_wait() {
            for signal in next_signals(signals) {
                let was_sent_to_group = witness.as_mut().is_some_and(|witness| witness.has_seen(signal));
                // A command such as `timeout` starts its own process group, so it misses signals to this group. Without deflake
                // it would have been the leader of this group, and would have received them.
                if !was_sent_to_group || getpgid(Some(pid)) != Ok(getpgrp()) {
                    let _ = kill(pid, signal);
                }
                if STOP_SIGNALS.contains(&signal) {
                    if stop_requests.is_empty() {
                        on_stop_request();
                    }
                    stop_requests.entry(signal as i32).or_insert_with(Instant::now);
                }
            }
        }
        // Signals that arrived while the command ran are discarded, so that `propagate_exit` sees only later ones.
        signals.pending().for_each(drop);
    }
    Ok(ExitedCommand { status: child.wait()?, signals, stop_requests, has_late_sigint: false })
}

/// Interrupts the command as Ctrl-C does, which reaches every process. make and Ginkgo's launcher pass no SIGINT on.
pub(super) fn interrupt(command: i32) {
    for process in crate::util::processes::tree_of(command) {
        let _ = kill(Pid::from_raw(process.id), SIGINT);
    }
}

/// Blocks until a signal arrives, and returns the received signals that are among `FORWARDED_SIGNALS`.
fn next_signals(signals: &mut Signals) -> BTreeSet<Signal> {
    let as_forwarded_signal =
        |number: i32| Signal::try_from(number).ok().filter(|signal| FORWARDED_SIGNALS.contains(signal));
    let mut received: BTreeSet<_> = signals.wait().filter_map(as_forwarded_signal).collect();
    if !received.is_empty() {
        std::thread::sleep(SIGNAL_SETTLE_TIME);
        received.extend(signals.pending().filter_map(as_forwarded_signal));
    }
    received
}

impl ExitedCommand {
    /// The exit status as a shell reports it: the exit code, or 128 plus the number of the signal that killed the command.
    pub fn code(&self) -> u8 {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        code.and_then(|code| code.try_into().ok()).unwrap_or(1)
    }

    /// Whether someone has repeated a signal to stop. A CI system that ends a job sends each signal once, and then waits.
    pub fn is_told_to_stop_again(&mut self) -> bool {
        let mut is_repeated = false;
        for number in self.signals.iter_mut().flat_map(Signals::pending) {
            self.has_late_sigint |= number == SIGINT as i32;
            if STOP_SIGNALS.iter().any(|signal| *signal as i32 == number) {
                is_repeated |= self.stop_requests.entry(number).or_insert_with(Instant::now).elapsed() >= REPEAT_AFTER;
            }
        }
        is_repeated
    }

    /// Kills this process with the signal that killed the command, or with a SIGINT that arrived after the command exited.
    /// Otherwise returns the command's exit code.
    ///
    /// A shell leaves a loop after Ctrl-C only if its child was killed by SIGINT. After any exit code, the loop continues.
    pub fn propagate_exit(mut self) -> u8 {
        self.is_told_to_stop_again();
        let late_sigint = self.has_late_sigint.then_some(SIGINT as i32);
        // PID 1 in a container cannot be killed by a signal that it sends to itself.
        if let Some(signal) = self.status.signal().or(late_sigint).filter(|_| std::process::id() != 1) {
            // deflake's core dump would overwrite the command's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        self.code()
    }
}

/// The exit status that a shell reports for a command that it cannot start: 127 if not found, and 126 if not executable.
pub(super) fn spawn_failure_status(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}
