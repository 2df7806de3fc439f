//! Parses the values of command-line options.
//!
//! `ValueEnum` is implemented here by hand so that the modules that define these enums do not depend on clap.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use http::Uri;
use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::offline::triage;
use crate::report::{FailOn, Format};
use crate::rules::policy::{CauseMode, Mode};

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(super) enum TextOrJson {
    #[default]
    Text,
    Json,
}

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Observe, Self::Remediate]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Observe => "observe",
            Self::Remediate => "remediate",
        }))
    }
}

impl ValueEnum for CauseMode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Off, Self::Observe, Self::Remediate]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Off => "off",
            Self::Observe => "observe",
            Self::Remediate => "remediate",
        }))
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::Json, Self::Yaml, Self::Junit, Self::Markdown, Self::Html, Self::Github]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Yaml => "yaml",
            Self::Junit => "junit",
            Self::Markdown => "markdown",
            Self::Html => "html",
            Self::Github => "github",
        }))
    }
}

impl ValueEnum for triage::Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::Json, Self::Yaml, Self::Junit, Self::Markdown, Self::Html, Self::Issue]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Text => "text",
            Self::Json => "json",
            Self::Yaml => "yaml",
            Self::Junit => "junit",
            Self::Markdown => "markdown",
            Self::Html => "html",
            Self::Issue => "issue",
        }))
    }
}

impl ValueEnum for FailOn {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Environment, Self::Product, Self::Test, Self::Undetermined, Self::Any]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Environment => "environment",
            Self::Product => "product",
            Self::Test => "test",
            Self::Undetermined => "undetermined",
            Self::Any => "any",
        }))
    }
}

/// Reads durations such as `90s`, `1h30m` and `7d`.
pub(super) fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    match text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())) {
        Ok(duration) if duration.is_positive() => Ok(duration),
        _ => Err("expected a positive duration such as 90s, 5m or 7d".into()),
    }
}

pub(super) fn parse_duration_or_zero(text: &str) -> Result<SignedDuration, String> {
    if matches!(text, "0" | "0s") { Ok(SignedDuration::ZERO) } else { parse_duration(text) }
}

/// Parses the `NAME=MODE` of `--cause`.
pub(super) fn parse_override(text: &str) -> Result<(String, CauseMode), String> {
    let (name, mode) = text.split_once('=').ok_or("expected NAME=off, NAME=observe or NAME=remediate")?;
    let mode = CauseMode::from_str(mode, true).map_err(|_| format!("{mode:?} is not off, observe or remediate"))?;
    Ok((name.into(), mode))
}

/// Parses an https URL that has no query and no credentials.
pub(super) fn parse_url(text: &str) -> Result<Uri, String> {
    match text.parse::<Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && url.query().is_none() && !text.contains('@') => Ok(url),
        _ => Err("expected https://HOST:PORT".into()),
    }
}
