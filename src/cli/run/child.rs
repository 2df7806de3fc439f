//! Runs the user's command as if deflake were not there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::iterator::Signals;

use super::witness::Witness;

pub(super) const FORWARDED: [Signal; 7] = [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];
/// `timeout` signals its child and then the group, and systemd signals each process in turn. This is time for them to finish.
const SENDER_FINISHES: Duration = Duration::from_millis(50);

/// A command that has ended.
pub(super) struct Ended {
    status: ExitStatus,
    signals: Option<Signals>,
}

pub(super) fn supervise(program: &OsString, args: &[OsString]) -> io::Result<Ended> {
    let mut witness = Witness::start().ok();
    let mut signals = Signals::new([SIGCHLD as i32, SIGTERM as i32]).ok();
    let mut child = Command::new(program).args(args).spawn()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    if let Some(signals) = &mut signals {
        // Only now, because catching a signal that we inherited as ignored, as under nohup, would reset it for the command.
        // SIGXFSZ would end deflake for a report that outgrows `ulimit -f`.
        for signal in FORWARDED.into_iter().chain([SIGXFSZ]) {
            let _ = signals.add_signal(signal as i32);
        }
        while let Ok(None) = child.try_wait() {
            for signal in next_signals(signals) {
                let went_to_the_group = witness.as_mut().is_some_and(|witness| witness.has_seen(signal));
                // A command such as `timeout` starts a group of its own. Without deflake it would have led this one.
                if !went_to_the_group || getpgid(Some(pid)) != Ok(getpgrp()) {
                    let _ = kill(pid, signal);
                }
            }
        }
        signals.pending().for_each(drop);
    }
    Ok(Ended { status: child.wait()?, signals })
}

/// Waits for any signal, and returns those of them that are the command's.
fn next_signals(signals: &mut Signals) -> BTreeSet<Signal> {
    let for_the_command = |number: i32| Signal::try_from(number).ok().filter(|signal| FORWARDED.contains(signal));
    let mut received: BTreeSet<_> = signals.wait().filter_map(for_the_command).collect();
    if !received.is_empty() {
        std::thread::sleep(SENDER_FINISHES);
        received.extend(signals.pending().filter_map(for_the_command));
    }
    received
}

impl Ended {
    /// The exit status, as a shell gives it.
    pub fn code(&self) -> u8 {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        code.and_then(|code| code.try_into().ok()).unwrap_or(1)
    }

    /// Ends this process by the signal that ended the command, or else returns the command's exit code.
    ///
    /// A shell leaves a loop after Ctrl-C only if its child died by that signal. It takes any exit code to mean that all is well.
    pub fn pass_on(mut self) -> u8 {
        let mut since_it_ended = self.signals.iter_mut().flat_map(Signals::pending);
        let interruption = since_it_ended.find(|signal| *signal == SIGINT as i32);
        // A container's first process cannot be ended by its own signal.
        if let Some(signal) = self.status.signal().or(interruption).filter(|_| std::process::id() != 1) {
            // deflake's core dump would overwrite the command's.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        self.code()
    }
}

/// The status that a shell gives for a command that it cannot start.
pub(super) fn status_of(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}
