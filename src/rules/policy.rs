//! The settings that say what deflake may do: the mode, its overrides for single causes, and the optional features.

use jiff::SignedDuration;

use super::is_same_cause;

pub(crate) const DEFAULT_STALL_AFTER: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub mode: Mode,
    /// Each `--cause`, with its name as the user typed it.
    pub overrides: Vec<(String, CauseMode)>,
    /// Patterns of the images to pin even if a registry has them.
    pub pins: Vec<String>,
    /// Whether deflake may use the Docker engine.
    pub docker: bool,
    /// Whether to register the shield, a mutating webhook that keeps providers from seeing the deletions of `clusterctl move`.
    pub shield: bool,
    /// How long a Cluster may make no progress before it is reported, if that is not `DEFAULT_STALL_AFTER`.
    pub stall_after: Option<SignedDuration>,
}

/// Whether deflake only reports faults (`Observe`), or also prevents and repairs them (`Remediate`).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Mode {
    Observe,
    #[default]
    Remediate,
}

/// The mode for a single cause. A cause that is `Off` is not reported at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CauseMode {
    Off,
    Observe,
    Remediate,
}

impl Mode {
    /// The mode's name in log messages.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Observe => "Observe",
            Self::Remediate => "Remediate",
        }
    }
}

impl Policy {
    /// The causes that `--cause NAME=off` turns off.
    pub fn causes_off(&self) -> Vec<String> {
        let names = self.overrides.iter().map(|(name, _)| name.replace(['-', '_'], ""));
        names.filter(|name| self.mode_of(name) == CauseMode::Off).collect()
    }

    /// The mode that the last `--cause` for this cause sets, or else the one that `--mode` sets.
    pub fn mode_of(&self, cause: &str) -> CauseMode {
        let default = match self.mode {
            Mode::Observe => CauseMode::Observe,
            Mode::Remediate => CauseMode::Remediate,
        };
        self.overrides.iter().rfind(|(name, _)| is_same_cause(name, cause)).map_or(default, |(_, mode)| *mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_override_wins_over_the_mode() {
        let overrides =
            vec![("PinIneffective".into(), CauseMode::Off), ("pin-ineffective".into(), CauseMode::Remediate)];
        let policy = Policy { mode: Mode::Observe, overrides, ..Policy::default() };
        assert_eq!(policy.mode_of("PinIneffective"), CauseMode::Remediate);
        assert_eq!(policy.mode_of("Undetermined"), CauseMode::Observe);
    }
}
