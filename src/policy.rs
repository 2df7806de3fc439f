//! What the user lets deflake do.

use clap::{Args, ValueEnum};

use crate::cli::RulesFile;
use crate::rules::cause_named;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Policy")]
pub(crate) struct Policy {
    /// Whether to act, or only to report what would have been done
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,

    /// Set the mode of one cause: off, observe or remediate (repeatable)
    #[arg(long = "cause", value_name = "NAME=MODE", value_parser = parse_override)]
    pub overrides: Vec<(String, CauseMode)>,

    /// Pin matching images even if a registry has them; * matches any text and ? one character (repeatable)
    #[arg(long = "pin", value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub pins: Vec<String>,

    /// Pin and restore images on kind and CAPD nodes through Docker, at DOCKER_HOST or the current context
    #[arg(long)]
    pub docker: bool,

    /// Drop finalizers as a move marks its objects, so that no provider sees them deleting; this also hides a provider's pause bug
    #[arg(long)]
    pub shield: bool,

    #[command(flatten)]
    pub rules: RulesFile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Mode {
    Observe,
    #[default]
    Remediate,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum CauseMode {
    Off,
    Observe,
    Remediate,
}

impl Mode {
    /// As it is logged.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Observe => "Observe",
            Self::Remediate => "Remediate",
        }
    }
}

impl Policy {
    /// Reads the rule file, and only then can tell whether each `--cause` names one.
    pub fn prepare(&self) -> Result<(), String> {
        self.rules.adopt()?;
        let unknown = self.overrides.iter().find(|(name, _)| cause_named(name).is_none());
        unknown.map_or(Ok(()), |(name, _)| {
            Err(format!("--cause: there is no cause {name:?}; `deflake explain` lists them"))
        })
    }

    /// The last `--cause` for this name, or else `--mode`.
    pub fn mode_of(&self, cause: &str) -> CauseMode {
        let default = match self.mode {
            Mode::Observe => CauseMode::Observe,
            Mode::Remediate => CauseMode::Remediate,
        };
        let is_for_it = |(name, _): &&(String, _)| cause_named(name).is_some_and(|named| named.name == cause);
        self.overrides.iter().rfind(is_for_it).map_or(default, |(_, mode)| *mode)
    }
}

fn parse_override(text: &str) -> Result<(String, CauseMode), String> {
    let (name, mode) = text.split_once('=').ok_or("expected NAME=off, NAME=observe or NAME=remediate")?;
    let mode = CauseMode::from_str(mode, true).map_err(|_| format!("{mode:?} is not off, observe or remediate"))?;
    Ok((name.into(), mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_override_wins_over_the_mode() {
        let overrides =
            ["PinIneffective=off", "pin-ineffective=Remediate"].map(|text| parse_override(text).unwrap()).into();
        let policy = Policy { mode: Mode::Observe, overrides, ..Policy::default() };
        assert_eq!(policy.mode_of("PinIneffective"), CauseMode::Remediate);
        assert_eq!(policy.mode_of("Undetermined"), CauseMode::Observe);
    }
}
