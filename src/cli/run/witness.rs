//! Distinguishes a signal that was sent only to deflake from a signal that was sent to its whole process group.
//!
//! The user's command is in that group, so it has already received a group signal. Forwarding would deliver the signal twice, and
//! Ginkgo skips its cleanup on a second signal. A signal does not carry its other recipients, so a helper process, the witness,
//! waits in the same group and reports whether it received the signal too.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;

use super::child::FORWARDED_SIGNALS;

/// The name of the hidden subcommand and of the witness process. If the process were named "deflake", `pkill deflake` would
/// reach both processes and look like a signal to the group.
pub(crate) const NAME: &str = "signal-witness";

pub(super) struct Witness(Child);

impl Witness {
    /// Starts the witness process, and returns once its signal handlers are installed.
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(NAME).arg(NAME).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut witness = Self(command.spawn()?);
        // No signal has the number 0. The reply only shows that the witness is ready.
        witness.query(0)?;
        Ok(witness)
    }

    /// Whether the witness has received this signal since the last query about it.
    pub fn has_seen(&mut self, signal: Signal) -> bool {
        self.query(signal as u8).unwrap_or(false)
    }

    /// Writes a signal number to the witness's stdin, and reads one byte back: 1 if it received that signal, and 0 if not.
    fn query(&mut self, signal: u8) -> io::Result<bool> {
        let (Some(requests), Some(replies)) = (&mut self.0.stdin, &mut self.0.stdout) else { return Ok(false) };
        let mut reply = [0];
        requests.write_all(&[signal])?;
        replies.read_exact(&mut reply)?;
        Ok(reply == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The main loop of the witness process. It ends when stdin closes, which happens even if deflake is killed.
pub(crate) fn serve() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;
    let mut received_flags = Vec::new();
    for signal in FORWARDED_SIGNALS {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal as i32, flag.clone())?;
        received_flags.push((signal as u8, flag));
    }
    // The handler of a signal that arrived before a query runs before the read returns, so the flag is up to date.
    for queried_signal in io::stdin().lock().bytes() {
        let queried_signal = queried_signal?;
        let reply = received_flags
            .iter()
            .any(|(signal, flag)| *signal == queried_signal && flag.swap(false, Ordering::Relaxed));
        io::stdout().write_all(&[reply.into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}
