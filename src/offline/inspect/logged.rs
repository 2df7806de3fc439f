//! Turns the log lines that name an object into entries, one for each thing that a file says.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Entry, EntryKind};
use crate::api::{LogRef, ObjectRef};
use crate::facts::is_shared_namespace;
use crate::facts::logs::{Line, complete_date, ginkgo_time, template};
use crate::util::tasks::now;
use crate::util::text::prefix::without_klog_header;
use crate::util::text::without_logger_keys;

/// `anchor` is a time from the same run, which supplies the year that klog leaves out.
pub(super) fn entries(lines: &[(LogRef, String)], object: &ObjectRef, anchor: Option<Timestamp>) -> Vec<Entry> {
    let (mut entries, mut positions) = (Vec::<Entry>::new(), HashMap::new());
    let ObjectRef { namespace, name, .. } = object;
    for (source, raw) in lines {
        let unescaped =
            source.path.to_lowercase().ends_with(".xml").then(|| quick_xml::escape::unescape(raw).ok()).flatten();
        let line = Line::parse(unescaped.as_deref().unwrap_or(raw));
        // Tests that run side by side give their objects the same names.
        let is_of_another = |other: &String| !is_shared_namespace(other) && !line.text.contains(namespace);
        // A journal has its node's name before every message.
        if !line.message.contains(name)
            || (!namespace.is_empty() && line.mentions().namespace.as_ref().is_some_and(is_of_another))
        {
            continue;
        }
        let of_a_step = || ginkgo_time(line.message.rsplit_once(" @ ")?.1);
        let time = line.time.or_else(of_a_step).or(line.received).map(|time| complete_date(time, anchor, now()));
        let message = without_logger_keys(without_klog_header(line.message)).into_owned();
        let position = *positions.entry((&source.path, template(&message))).or_insert(entries.len());
        match entries.get_mut(position) {
            Some(entry) => (entry.count, entry.last) = (entry.count + 1, time.or(entry.last)),
            None => entries.push(Entry::new(EntryKind::Log, time, message, source)),
        }
    }
    entries
}
