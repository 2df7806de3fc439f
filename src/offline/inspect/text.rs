//! Renders an object's story for a terminal.

use jiff::Timestamp;

use super::{Entry, Story};
use crate::api::LogRef;
use crate::report::text::{FAINT, PLAIN, STRONG, Terminal};
use crate::rules::investigation::with_repeats;

fn write_row(terminal: &mut Terminal, time: Option<Timestamp>, kind: &str, message: &str, source: Option<&LogRef>) {
    let time = time.map(|time| time.strftime("%T").to_string()).unwrap_or_default();
    let source = source.map(|log| format!(" ({}:{})", log.path, log.line)).unwrap_or_default();
    terminal.line(&[
        (FAINT, &format!("  {time:<8} ")),
        (STRONG, &format!("{kind:<7} ")),
        (PLAIN, message),
        (FAINT, &source),
    ]);
}

impl Story {
    pub fn to_text(&self, colour: bool) -> String {
        let mut terminal = Terminal::new(colour);
        if let Some(at) = &self.at {
            terminal.line(&[(STRONG, &format!("{} at {:.0}: ", self.object, at.time)), (PLAIN, &at.state)]);
            for item in &at.evidence {
                write_row(&mut terminal, item.time, item.kind.as_str(), &item.message, item.log.as_ref());
            }
            terminal.line(&[(STRONG, "Until then:")]);
        } else {
            let day =
                self.entries.iter().find_map(|entry| entry.time).map(|time| time.strftime(", from %F UTC").to_string());
            terminal.line(&[(STRONG, &format!("{}{}", self.object, day.unwrap_or_default()))]);
        }
        for Entry { time, kind, message, count, last, source } in &self.entries {
            let lasted = time.zip(*last).map(|(first, last)| last.duration_since(first)).unwrap_or_default();
            write_row(&mut terminal, *time, &format!("{kind:?}"), &with_repeats(message, *count, lasted), Some(source));
        }
        for gap in &self.gaps {
            terminal.line(&[(STRONG, "Gap: "), (PLAIN, gap)]);
        }
        terminal.text
    }
}
