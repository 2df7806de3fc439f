//! How starved the host is, by Linux's pressure stall information.

use serde::{Deserialize, Serialize};

/// For each resource, the percentage of the last minute in which some task had to wait for it.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Pressure {
    pub cpu: u8,
    pub memory: u8,
    pub disk: u8,
}

impl Pressure {
    /// Reads `avg60` from the line that starts with `some` in a file under `/proc/pressure`.
    pub fn parse_share(file: &str) -> Option<u8> {
        let (_, average) = file.lines().find(|line| line.starts_with("some "))?.split_once("avg60=")?;
        average.split_once('.')?.0.parse().ok()
    }

    /// The resources that were short, with their percentages. A busy host often has more tasks than cores, so CPU gets more leeway.
    pub fn shortages(self) -> impl Iterator<Item = (&'static str, u8)> {
        let shares = [("CPU", self.cpu, 80), ("memory", self.memory, 20), ("disk", self.disk, 40)];
        shares.into_iter().filter(|(_, share, limit)| share >= limit).map(|(resource, share, _)| (resource, share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_the_last_minutes_average() {
        let file = "some avg10=1.50 avg60=42.07 avg300=3.00 total=9\nfull avg10=0.00 avg60=7.00 avg300=0.00 total=1\n";
        let disk = Pressure::parse_share(file).unwrap();
        assert_eq!(Pressure { cpu: disk, memory: 0, disk }.shortages().collect::<Vec<_>>(), [("disk", 42)]);
        assert_eq!(Pressure::parse_share(""), None);
    }
}
