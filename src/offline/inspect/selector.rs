//! The object and the moment that a user asks about.

use std::collections::BTreeSet;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use crate::api::ObjectRef;
use crate::facts::logs::{complete_date, dated, dateless};
use crate::util::text::list_all;

#[derive(Clone, Debug)]
pub(crate) struct ObjectName {
    namespace: Option<String>,
    kind: String,
    pub(super) name: String,
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = text.split('/').collect();
        match parts[..] {
            [ref namespace @ .., kind, name] if namespace.len() <= 1 && !parts.contains(&"") => {
                Ok(Self { namespace: namespace.first().map(ToString::to_string), kind: kind.into(), name: name.into() })
            }
            _ => Err("expected KIND/NAME or NAMESPACE/KIND/NAME"),
        }
    }
}

impl ObjectName {
    /// `known` has the objects of this name whose state or Events were saved. As in kubectl, the kind can be plural or in lower case.
    pub(super) fn choose_among(&self, known: &BTreeSet<ObjectRef>, is_logged: bool) -> Result<ObjectRef, String> {
        let typed = self.kind.split('.').next().unwrap_or_default().to_lowercase();
        let is_wanted = |object: &&ObjectRef| {
            typed.strip_prefix(&object.kind.to_lowercase()).is_some_and(|rest| matches!(rest, "" | "s" | "es"))
                && self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
        };
        let as_typed = |objects: &mut dyn Iterator<Item = &ObjectRef>| {
            objects.map(ObjectRef::as_argument).collect::<BTreeSet<_>>()
        };
        let matching = as_typed(&mut known.iter().filter(is_wanted));
        match known.iter().rfind(is_wanted) {
            Some(_) if matching.len() > 1 => Err(format!("the run has several such objects: {}", list_all(matching))),
            Some(object) => Ok(object.clone()),
            None if !known.is_empty() => {
                Err(format!("the run has no such object. It has {}", list_all(as_typed(&mut known.iter()))))
            }
            None if is_logged => {
                Ok(ObjectRef::new("", &self.kind, self.namespace.as_deref().unwrap_or_default(), &self.name))
            }
            None => Err(format!("no file of the run names {:?}", self.name)),
        }
    }
}

/// In UTC. A time of day, as reports print it, still lacks its date.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    time: Timestamp,
    has_a_date: bool,
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let with_date = dated(text).map(|time| Self { time, has_a_date: true });
        let without = || dateless(text).filter(|_| text.contains(':')).map(|time| Self { time, has_a_date: false });
        with_date.or_else(without).ok_or("expected a time in UTC, such as 09:30:21 or 2026-12-28T09:30:21Z")
    }
}

impl Moment {
    /// Reports cut times off at the second, so a whole second stands for all of itself.
    pub(super) fn near(self, anchor: Option<Timestamp>) -> Result<Timestamp, String> {
        if !self.has_a_date && anchor.is_none() {
            return Err("nothing in the run has a date, so --at needs one".into());
        }
        let time = TimeZone::UTC.to_datetime(complete_date(self.time, anchor, self.time));
        let end_of_second = Time::new(time.hour(), time.minute(), time.second(), 999_000_000).unwrap_or_default();
        let time = if time.subsec_nanosecond() == 0 { time.date().to_datetime(end_of_second) } else { time };
        TimeZone::UTC.to_timestamp(time).map_err(|error| error.to_string())
    }
}
