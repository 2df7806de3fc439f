//! The `--rules` option.

use std::path::PathBuf;

use clap::Args;

use crate::artifacts::read_text_file;
use crate::rules::{MAX_RULE_FILE, adopt, parse_rules};

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct RulesFile {
    /// A YAML file of your own causes: `rules: [{cause, origin, pattern}]`
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RulesFile {
    pub fn adopt(&self) -> Result<(), String> {
        let Some(path) = &self.rules else { return Ok(()) };
        let text =
            read_text_file(path, MAX_RULE_FILE).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        adopt(parse_rules(&text).map_err(|error| format!("{}, line {error}", path.display()))?);
        Ok(())
    }
}
