//! Decides which images should be pinned.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;
use wildmatch::WildMatch;

use super::{Labels, OWNER_LABEL, PIN_LABEL, PINNED, PRELOAD_LABEL, Record};
use crate::facts::ImageName;
use crate::rules::IMAGE_GARBAGE_COLLECTED;
use crate::rules::policy::{CauseMode, Mode, Policy};

const SOURCE_LABEL: &str = "containerd.io/distribution.source.";

#[derive(Clone, Debug)]
pub(crate) struct PinPolicy {
    wants_pins: bool,
    may_change: bool,
    patterns: Vec<String>,
    /// The `preLoadImages` of the node's machine. Empty while that is unknown.
    preloads: watch::Receiver<BTreeSet<ImageName>>,
}

impl PinPolicy {
    pub fn new(policy: &Policy) -> Self {
        let mode = policy.mode_of(IMAGE_GARBAGE_COLLECTED.name);
        Self {
            wants_pins: mode != CauseMode::Off,
            // Turning the cause off is how a user takes deflake's pins away, unless nothing may change at all.
            may_change: mode == CauseMode::Remediate || (mode == CauseMode::Off && policy.mode == Mode::Remediate),
            patterns: policy.pins.clone(),
            preloads: watch::Sender::default().subscribe(),
        }
    }

    pub fn with_preloads(&self, preloads: watch::Receiver<BTreeSet<ImageName>>) -> Self {
        Self { preloads, ..self.clone() }
    }

    /// Resolves when other images are wanted than before.
    pub(super) async fn changed(&mut self) {
        if self.preloads.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    fn names(&self, image: &ImageName) -> bool {
        // A digest name would keep a superseded image pinned, so a pattern must ask for one outright.
        let mut patterns = self.patterns.iter().filter(|pattern| !image.is_digest() || pattern.contains('@'));
        patterns.any(|pattern| {
            let wildcard = WildMatch::new(pattern);
            [image.as_str(), image.familiar()].into_iter().any(|name| {
                let repository = &name[..name.len() - (image.as_str().len() - image.repository().len())];
                wildcard.matches(name) || wildcard.matches(repository)
            })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// It needs no pin and has none of ours.
    Ignore,
    /// It needs a pin, and the policy allows no change.
    Withhold,
    Pin,
    /// It has the label, from us or from anyone else.
    Verify,
    Unpin,
}

#[derive(Debug)]
pub(super) struct Planned<'a> {
    pub record: &'a Record,
    pub image: ImageName,
    pub side_loaded: bool,
    pub preloaded: bool,
    pub step: Step,
}

/// One step for each name that a Pod could use. IDs and import aliases get none: a pin on those would outlive its tag.
pub(super) fn plan<'a>(
    records: &'a [Record],
    content: &BTreeMap<String, Labels>,
    policy: &PinPolicy,
    owner: &str,
) -> Vec<Planned<'a>> {
    let usable: Vec<_> = records.iter().filter_map(|record| Some((record, ImageName::parse(&record.name)?))).collect();
    let with_form = |digest: bool| -> BTreeSet<_> {
        let names = usable.iter().filter(|(_, image)| image.is_digest() == digest);
        names.map(|(record, image)| (image.repository(), record.digest.as_str())).collect()
    };
    let (by_digest, by_tag) = (with_form(true), with_form(false));

    let planned = usable.iter().filter(|(_, image)| !image.is_import_alias()).map(|(record, image)| {
        // A pull by tag leaves a digest name beside the tag, and any pull notes its source on the manifest.
        let twin = if image.is_digest() { &by_tag } else { &by_digest }
            .contains(&(image.repository(), record.digest.as_str()));
        let side_loaded = !twin && !content.get(&record.digest).is_some_and(|labels| has_source(labels, image));
        let preloads = policy.preloads.borrow();
        let preloaded = preloads.contains(image) || (preloads.is_empty() && record.labels.contains_key(PRELOAD_LABEL));
        let wanted = policy.wants_pins && (side_loaded || preloaded || policy.names(image));
        let has = |key: &str, value: &str| record.labels.get(key).is_some_and(|actual| actual == value);
        let step = match (wanted, policy.may_change) {
            (true, _) if has(PIN_LABEL, PINNED) => Step::Verify,
            (true, true) => Step::Pin,
            (true, false) => Step::Withhold,
            (false, true) if has(OWNER_LABEL, owner) => Step::Unpin,
            (false, _) => Step::Ignore,
        };
        Planned { record, image: image.clone(), side_loaded, preloaded, step }
    });
    planned.collect()
}

/// The label's key ends with the registry's host, without a port, and its value lists repositories.
fn has_source(labels: &Labels, image: &ImageName) -> bool {
    let (authority, path) = image.repository().split_once('/').unwrap_or_default();
    let host =
        authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |(host, _)| host);
    labels
        .get(&format!("{SOURCE_LABEL}{}", host.trim_matches(['[', ']'])))
        .is_some_and(|paths| paths.split(',').any(|known| known == path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::image;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    fn record(name: &str, pairs: &[(&str, &str)]) -> Record {
        Record { name: name.into(), digest: "sha256:ab".into(), labels: labels(pairs) }
    }

    fn steps(records: &[Record], source: &[(&str, &str)], policy: &Policy) -> Vec<Step> {
        let content = BTreeMap::from([("sha256:ab".into(), labels(source))]);
        plan(records, &content, &PinPolicy::new(policy), "agent").iter().map(|planned| planned.step).collect()
    }

    #[test]
    fn of_an_import_only_the_tag_is_pinned() {
        let id = format!("sha256:{}", "a".repeat(64));
        let records = [record("r.test/app:dev", &[]), record(&id, &[]), record("import-2026-01-01@sha256:ab", &[])];
        assert_eq!(steps(&records, &[], &Policy::default()), [Step::Pin]);
        assert_eq!(steps(&records, &[], &Policy { mode: Mode::Observe, ..Policy::default() }), [Step::Withhold]);
    }

    #[test]
    fn a_pulled_image_is_left_alone_even_before_its_digest_name_exists() {
        let records = [record("r.test:5000/app:dev", &[]), record("r.test:5000/app@sha256:ab", &[])];
        let source = [("containerd.io/distribution.source.r.test", "other,app")];
        assert_eq!(steps(&records, &[], &Policy::default()), [Step::Ignore, Step::Ignore]);
        assert_eq!(steps(&records[..1], &source, &Policy::default()), [Step::Ignore]);
        assert_eq!(steps(&[record("r.test/retagged:dev", &[])], &source, &Policy::default()), [Step::Pin]);
    }

    #[test]
    fn only_our_own_unwanted_pins_are_removed() {
        let pinned_by = |owner| record("r.test/app:dev", &[(PIN_LABEL, PINNED), (OWNER_LABEL, owner)]);
        let records = [pinned_by("agent"), pinned_by("docker"), record("r.test/pause:1", &[(PIN_LABEL, PINNED)])];
        let mut off =
            Policy { overrides: vec![(IMAGE_GARBAGE_COLLECTED.name.into(), CauseMode::Off)], ..Policy::default() };
        assert_eq!(steps(&records, &[], &Policy::default()), [Step::Verify; 3]);
        assert_eq!(steps(&records, &[], &off), [Step::Unpin, Step::Ignore, Step::Ignore]);
        off.mode = Mode::Observe;
        assert_eq!(steps(&records, &[], &off), [Step::Ignore; 3]);
    }

    #[test]
    fn a_preloads_pin_stays_until_the_machine_is_known_not_to_want_it() {
        let pin = [(PIN_LABEL, PINNED), (OWNER_LABEL, "docker"), (PRELOAD_LABEL, "true")];
        let pulled = [record("r.test/app:dev", &pin), record("r.test/app@sha256:ab", &[])];
        for (preloads, expected) in
            [(None, Step::Verify), (Some("r.test/app:dev"), Step::Verify), (Some("r.test/other:dev"), Step::Unpin)]
        {
            let preloads = watch::Sender::new(preloads.into_iter().map(image).collect());
            let policy = PinPolicy::new(&Policy::default()).with_preloads(preloads.subscribe());
            assert_eq!(plan(&pulled, &BTreeMap::new(), &policy, "docker")[0].step, expected);
        }
    }

    #[test]
    fn patterns_match_as_people_write_names() {
        for (pattern, name, expected) in [
            ("busybox", "docker.io/library/busybox:1.36", true),
            ("busybox:1.*", "busybox:1.36", true),
            ("r.test/*", "r.test/a/b:v1", true),
            ("r.test/a", "r.test/ab:v1", false),
            ("r.test/*", "r.test/a@sha256:ab", false),
            ("r.test/a@*", "r.test/a@sha256:ab", true),
        ] {
            let policy = PinPolicy::new(&Policy { pins: vec![pattern.into()], ..Policy::default() });
            assert_eq!(policy.names(&image(name)), expected, "{pattern} on {name}");
        }
    }
}
