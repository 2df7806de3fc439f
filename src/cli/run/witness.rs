//! Tells a signal that was sent to deflake alone from one that was sent to its whole process group.
//!
//! The command is in that group, so it already has the second kind, and Ginkgo takes a repeated signal as an order to skip its
//! clean-up. A signal does not say whom else it was sent to. So a second process waits in the group, and says whether it got it too.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;

use super::child::FORWARDED;

/// The hidden subcommand, and the process's name. That is not "deflake", or `pkill deflake` would look like a signal to the group.
pub(crate) const NAME: &str = "signal-witness";

pub(super) struct Witness(Child);

impl Witness {
    /// Returns once it is listening.
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(NAME).arg(NAME).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut witness = Self(command.spawn()?);
        witness.ask(0)?;
        Ok(witness)
    }

    /// Whether it has got this signal since it was last asked.
    pub fn has_seen(&mut self, signal: Signal) -> bool {
        self.ask(signal as u8).unwrap_or(false)
    }

    fn ask(&mut self, signal: u8) -> io::Result<bool> {
        let (Some(questions), Some(answers)) = (&mut self.0.stdin, &mut self.0.stdout) else { return Ok(false) };
        let mut answer = [0];
        questions.write_all(&[signal])?;
        answers.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The witness's own side. It ends when deflake does, however that ends.
pub(crate) fn serve() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;
    let mut seen = Vec::new();
    for signal in FORWARDED {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal as i32, flag.clone())?;
        seen.push((signal as u8, flag));
    }
    // A signal that came before a question is handled before the read returns.
    for question in io::stdin().lock().bytes() {
        let question = question?;
        let answer = seen.iter().any(|(signal, flag)| *signal == question && flag.swap(false, Ordering::Relaxed));
        io::stdout().write_all(&[answer.into()])?;
        io::stdout().flush()?;
    }
    Ok(())
}
