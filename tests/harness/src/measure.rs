//! What the benchmarks and the trials share.

use std::time::{Duration, Instant};

use super::Process;

/// Prints one figure for tests/scores/measured.yaml.
pub fn figure(what: &str, value: impl std::fmt::Display) {
    println!("FIGURE {what}: {value}");
}

/// Prints a figure beside its target, which is an upper limit, and says whether it is met.
pub fn target(what: &str, value: f64, unit: &str, limit: f64) {
    let verdict = if value <= limit { "met" } else { "MISSED" };
    println!("TARGET {verdict}: {what}: {value:.2}{unit}, at most {limit}{unit}");
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    times[(times.len() * percent).div_ceil(100).max(1) - 1]
}

/// Varies a trial's timing, the same way in each run with the same `DEFLAKE_TRIAL_SEED`.
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn seeded() -> Self {
        Self(fastrand::Rng::with_seed(std::env::var("DEFLAKE_TRIAL_SEED").map_or(1, |seed| seed.parse().unwrap())))
    }

    pub fn up_to(&mut self, milliseconds: u64) -> Duration {
        Duration::from_millis(self.0.u64(..=milliseconds))
    }

    pub fn pause(&mut self, milliseconds: u64) {
        std::thread::sleep(self.up_to(milliseconds));
    }
}

impl Process {
    /// A number from its status, such as `Threads`.
    pub fn status(&self, field: &str) -> u32 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(&format!("{field}:"))).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// `VmRSS`, or its peak `VmHWM`.
    pub fn mebibytes(&self, field: &str) -> f64 {
        f64::from(self.status(field)) / 1024.0
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    /// How long its main thread, which does all its work, has run.
    pub fn processor_time(&self) -> Duration {
        let statistics = std::fs::read_to_string(format!("/proc/{}/schedstat", self.id())).unwrap();
        Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
    }
}

/// The sum of the controller's or an API server's series that have all these words.
pub fn metric(exposition: &str, words: &[&str]) -> f64 {
    let series =
        exposition.lines().filter(|line| !line.starts_with('#') && words.iter().all(|word| line.contains(word)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>().abs()
}
