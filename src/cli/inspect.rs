//! Implements `deflake inspect`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use jiff::SignedDuration;

use super::values::TextOrJson;
use super::{CommandResult, print};
use crate::offline::inspect::{Moment, ObjectName, inspect};
use crate::offline::select::Reader;
use crate::report::wants_colour;
use crate::rules::RuleSet;

#[derive(Args, Debug)]
#[group(id = "inspect")]
pub(super) struct Options {
    /// A finished run: a folder, an archive, a file or a URL
    #[arg(value_name = "RUN")]
    run: PathBuf,

    /// The object, such as Machine/quick-start-md-0-abcde
    #[arg(value_name = "[NAMESPACE/]KIND/NAME")]
    object: ObjectName,

    /// Give its state and what held it up at this time in UTC, such as 09:30:21, and its story until then
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,

    /// The output's format
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    format: TextOrJson,
}

pub(super) async fn run(Options { run, object, at, format }: Options) -> CommandResult {
    let rules = Arc::<RuleSet>::default();
    let (inputs, parsed) = Reader::new(SignedDuration::ZERO, rules.clone()).read_one_run(&run).await?;
    let story = inspect(&inputs, parsed, &object, at, &rules)?;
    print(&match format {
        TextOrJson::Text => story.to_text(wants_colour(&std::io::stdout())),
        TextOrJson::Json => serde_json::to_string_pretty(&story)? + "\n",
    })?;
    Ok(ExitCode::SUCCESS)
}
