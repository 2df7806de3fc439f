//! Samples how long the host's tasks wait for CPU, memory and disk.

use std::time::Duration;

use crate::facts::Pressure;

const INTERVAL: Duration = Duration::from_secs(15);

/// Returns at once on a system that does not report its pressure.
pub(crate) async fn follow_pressure(report: impl Fn(Pressure)) {
    let share =
        |resource: &str| Pressure::parse_share(&std::fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?);
    while let [Some(cpu), Some(memory), Some(disk)] = ["cpu", "memory", "io"].map(share) {
        report(Pressure { cpu, memory, disk });
        tokio::time::sleep(INTERVAL).await;
    }
}
