//! Renders the files that `make generate` writes: the CRD and the reference pages in docs/.

use std::error::Error;
use std::fmt::Write;

use clap::{CommandFactory, ValueEnum};
use serde_json::Value;

use super::{Cli, explain};
use crate::facts::Json;

/// The column at which help text is wrapped in docs/commands.md.
const HELP_WIDTH: usize = 120;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Generated {
    Crd,
    CausesDoc,
    CliDoc,
    ApiDoc,
    Literals,
    CauseNames,
}

pub(super) fn generate(what: Generated) -> Result<String, Box<dyn Error>> {
    const NOTICE: &str = "Written by `make generate`. Do not edit.";
    let page = match what {
        Generated::Crd => return Ok(format!("# {NOTICE}\n{}", serde_saphyr::to_string(&crate::api::crd())?)),
        // The fixed strings that deflake searches logs for, to compare its search with another tool's.
        Generated::Literals => return Ok(crate::rules::literals().collect::<Vec<_>>().join("\n")),
        // The chart checks its `causes` value against these.
        Generated::CauseNames => {
            return Ok(crate::rules::built_in_causes().map(|cause| cause.name).collect::<Vec<_>>().join("\n"));
        }
        Generated::CausesDoc => explain::markdown(),
        Generated::CliDoc => commands_page(),
        Generated::ApiDoc => fields_page()?,
    };
    Ok(format!("<!-- {NOTICE} -->\n{page}"))
}

/// Renders docs/commands.md.
fn commands_page() -> String {
    let mut cli = Cli::command().term_width(HELP_WIDTH);
    cli.build();
    let mut page = format!("# Commands\n\n{}\n", super::EXIT_STATUS_HELP);
    append_help(&mut page, &mut cli);
    page
}

/// Appends the help of every visible subcommand, recursively.
fn append_help(page: &mut String, parent: &mut clap::Command) {
    for command in parent.get_subcommands_mut() {
        if command.is_hide_set() || command.get_name() == "help" {
            continue;
        }
        if command.has_subcommands() {
            append_help(page, command);
            continue;
        }
        let help = command.render_help().to_string();
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        let _ =
            write!(page, "\n## {}\n\n```text\n{}\n```\n", command.get_bin_name().unwrap_or_default(), help.join("\n"));
    }
}

/// Renders docs/fields.md.
fn fields_page() -> Result<String, serde_json::Error> {
    let crd = serde_json::to_value(crate::api::crd())?;
    let mut page = String::from(
        "# FlakeDiagnosis fields\n\n`deflake.dev/v1alpha1`, cluster-scoped, short name `flake`. [Diagnoses](diagnoses.md) describes \
         their life.\n\n| Field | Type | Maximum length | Meaning |\n| --- | --- | --- | --- |\n",
    );
    let schema = crd.items("spec.versions").first().unwrap_or_default().at("schema.openAPIV3Schema");
    append_field_rows(&mut page, "", schema);
    Ok(page)
}

/// Appends a table row for every field of an `OpenAPI` schema, recursively. `prefix` is the path to the schema.
fn append_field_rows(page: &mut String, prefix: &str, schema: &Value) {
    let Some(properties) = schema["properties"].as_object() else { return };
    for (name, field) in properties {
        let max_length = field.get("maxLength").or(field.get("maxItems")).map(Value::to_string).unwrap_or_default();
        let description = field.text("description").replace('\n', " ");
        let _ = writeln!(page, "| `{prefix}{name}` | {} | {max_length} | {description} |", type_name(field));
        append_field_rows(page, &format!("{prefix}{name}."), field);
        append_field_rows(page, &format!("{prefix}{name}[]."), &field["items"]);
    }
}

/// The values of an enum field, or else the field's format or type.
fn type_name(field: &Value) -> String {
    let enum_values: Vec<_> = field.texts("enum").collect();
    if enum_values.is_empty() {
        field.get("format").unwrap_or(&field["type"]).as_str().unwrap_or_default().into()
    } else {
        enum_values.join(", ")
    }
}
