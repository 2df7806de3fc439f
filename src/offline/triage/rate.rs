//! Says what a number of passes shows about a flake. It takes each run to fail independently of the others.

use std::fmt;
use std::str::FromStr;

/// Passes count as proof once a flake would have given them with no more than this chance, which is 95% confidence.
const CHANCE_OF_LUCK: f64 = 0.05;

/// How often something failed. It did at least once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    failed: u32,
    runs: u32,
}

impl Rate {
    pub fn new(failed: usize, runs: usize) -> Option<Self> {
        (1..=runs).contains(&failed).then_some(Self { failed: failed.try_into().ok()?, runs: runs.try_into().ok()? })
    }

    /// How many passes in a row show that this rate is gone.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is positive, and about three times `runs` at most"
    )]
    pub fn passes_needed(self) -> usize {
        let chance_of_a_pass = f64::from(self.runs - self.failed) / f64::from(self.runs);
        (CHANCE_OF_LUCK.ln() / chance_of_a_pass.ln()).ceil().max(1.0) as usize
    }
}

/// The highest rate of failure, from 0 to 1, that so many passes in a row do not rule out.
pub(crate) fn highest_plausible_rate(passes: usize) -> f64 {
    1.0 - CHANCE_OF_LUCK.powf(1.0 / f64::from(u32::try_from(passes).unwrap_or(u32::MAX)))
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(failed, runs)| Some((failed.parse().ok()?, runs.parse().ok()?)));
        let rate = numbers.and_then(|(failed, runs)| Self::new(failed, runs));
        rate.ok_or("expected FAILED/RUNS, such as 1/30, with at least one failure and no more failures than runs")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.failed, self.runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rarer_flake_takes_more_passes_to_rule_out() {
        let needed = ["5/5", "19/20", "1/2", "1/10", "1/30"].map(|rate| rate.parse::<Rate>().unwrap().passes_needed());
        assert_eq!(needed, [1, 1, 5, 29, 89]);
        assert!((highest_plausible_rate(20) - 0.139).abs() < 0.001);
        for bad in ["0/5", "6/5", "1/0", "-1/5", "0.1", "1/99999999999"] {
            assert!(bad.parse::<Rate>().is_err(), "{bad}");
        }
    }
}
