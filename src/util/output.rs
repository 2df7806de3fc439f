//! Runs the writes that can block, which are those of the log and of the reports of `deflake run`, on a separate output thread.
//!
//! The controller has one thread, which also answers admission requests. A full pipe or a slow disk must not stall it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;

/// How many writes may wait. Further writes are dropped, so that a blocked output cannot use up the memory.
const BACKLOG: usize = 2048;

type Job = Box<dyn FnOnce() + Send>;

static DROPPED: AtomicUsize = AtomicUsize::new(0);
static QUEUE: LazyLock<mpsc::SyncSender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = mpsc::sync_channel::<Job>(BACKLOG);
    std::thread::spawn(move || {
        for job in jobs {
            job();
            let dropped = DROPPED.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                tracing::warn!("{dropped} lines are missing from this log, because writing it was blocked");
            }
        }
    });
    queue
});

/// Queues `job` for the output thread, without blocking.
pub(crate) fn write_later(job: impl FnOnce() + Send + 'static) {
    if QUEUE.try_send(Box::new(job)).is_err() {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

/// Resolves once everything that is waiting now has been written, or at once if the backlog is full.
pub(crate) fn written() -> impl Future<Output = ()> {
    let (done, is_done) = oneshot::channel();
    write_later(move || _ = done.send(()));
    async { _ = is_done.await }
}

/// Blocks for up to `limit` until the queued writes are done, and returns whether they are. Call this before the process exits.
pub(crate) fn flush(limit: Duration) -> bool {
    let (done, is_done) = mpsc::channel();
    write_later(move || _ = done.send(()));
    is_done.recv_timeout(limit).is_ok()
}

/// A writer for the log. It queues each line, and the output thread passes the line to the wrapped function.
pub(crate) struct Deferred<F>(pub F);

impl<F: Fn(&[u8]) + Clone + Send + 'static> Write for Deferred<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = self.0.clone();
        let copy = line.to_vec();
        write_later(move || write(&copy));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
