//! Decides which of a node's images to pin or unpin. An image needs a pin if it was side-loaded, is in its machine's
//! `preLoadImages`, or matches a `--pin` pattern.
//!
//! A side-loaded image was imported into the node, as by `kind load`, and not pulled, so the kubelet may be unable to pull it
//! again. A digest name has the form `REPOSITORY@sha256:...`, and a tag name the form `REPOSITORY:TAG`.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;
use wildmatch::WildMatch;

use super::{Labels, OWNER_LABEL, PIN_LABEL, PINNED, PRELOAD_LABEL, Record};
use crate::facts::ImageName;
use crate::rules::IMAGE_GARBAGE_COLLECTED;
use crate::rules::policy::{CauseMode, Mode, Policy};

/// When containerd pulls an image, it adds a label with this prefix and the registry's host to the manifest.
const SOURCE_LABEL: &str = "containerd.io/distribution.source.";

#[derive(Clone, Debug)]
pub(crate) struct PinPolicy {
    /// False if the cause `ImageGarbageCollected` is turned off.
    wants_pins: bool,
    /// Whether deflake may add or remove pins.
    may_change: bool,
    /// The `--pin` patterns.
    patterns: Vec<String>,
    /// The `preLoadImages` of the node's machine. Empty while the machine is unknown.
    preloads: watch::Receiver<BTreeSet<ImageName>>,
}

impl PinPolicy {
    pub fn new(policy: &Policy) -> Self {
        let mode = policy.mode_of(IMAGE_GARBAGE_COLLECTED.name);
        Self {
            wants_pins: mode != CauseMode::Off,
            // A user removes deflake's pins by turning the cause off. In observe mode deflake does not even remove pins.
            may_change: mode == CauseMode::Remediate || (mode == CauseMode::Off && policy.mode == Mode::Remediate),
            patterns: policy.pins.clone(),
            preloads: watch::Sender::default().subscribe(),
        }
    }

    pub fn with_preloads(&self, preloads: watch::Receiver<BTreeSet<ImageName>>) -> Self {
        Self { preloads, ..self.clone() }
    }

    /// Resolves when the machine's `preLoadImages` change.
    pub(super) async fn changed(&mut self) {
        if self.preloads.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Whether a `--pin` pattern matches the image's full or short name, with or without its tag.
    fn matches_pattern(&self, image: &ImageName) -> bool {
        let tag_or_digest = &image.as_str()[image.repository().len()..];
        let familiar_repository = image.familiar().strip_suffix(tag_or_digest).unwrap_or_default();
        let spellings = [image.as_str(), image.repository(), image.familiar(), familiar_repository];
        // A pin on a digest name would keep a superseded image, so only a pattern with an `@` matches a digest name.
        let mut patterns = self.patterns.iter().filter(|pattern| !image.is_digest() || pattern.contains('@'));
        patterns.any(|pattern| {
            let wildcard = WildMatch::new(pattern);
            spellings.iter().any(|name| wildcard.matches(name))
        })
    }

    /// While the machine is unknown, the label of an earlier pin says whether the image is preloaded.
    fn is_preloaded(&self, record: &Record, image: &ImageName) -> bool {
        let preloads = self.preloads.borrow();
        if preloads.is_empty() { record.labels.contains_key(PRELOAD_LABEL) } else { preloads.contains(image) }
    }

    fn step_for(&self, record: &Record, needs_pin: bool, owner: &str) -> Step {
        let has_label = |key: &str, value: &str| record.labels.get(key).is_some_and(|actual| actual == value);
        match (needs_pin, self.may_change) {
            (true, _) if has_label(PIN_LABEL, PINNED) => Step::Verify,
            (true, true) => Step::Pin,
            (true, false) => Step::Withhold,
            (false, true) if has_label(OWNER_LABEL, owner) => Step::Unpin,
            (false, _) => Step::Ignore,
        }
    }
}

/// What to do with one image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// The image needs no pin, and has no pin that deflake may remove.
    Ignore,
    /// The image needs a pin, but the policy allows no change.
    Withhold,
    Pin,
    /// The image already has the pin label, from deflake or from anyone else. Check that CRI reports the pin.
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

/// Plans a step for each name that a Pod could use. Image IDs, and the extra names that `ctr images import --digests` creates, are
/// skipped, because a pin on one of them would keep the image after its tag has moved.
pub(super) fn plan<'a>(
    records: &'a [Record],
    content: &BTreeMap<String, Labels>,
    policy: &PinPolicy,
    owner: &str,
) -> Vec<Planned<'a>> {
    let named: Vec<_> = records.iter().filter_map(|record| Some((record, ImageName::parse(&record.name)?))).collect();
    let mut digest_names = BTreeSet::new();
    let mut tag_names = BTreeSet::new();
    for (record, image) in &named {
        let known = if image.is_digest() { &mut digest_names } else { &mut tag_names };
        known.insert((image.repository(), record.digest.as_str()));
    }

    let mut planned = Vec::new();
    for (record, image) in &named {
        if image.is_import_alias() {
            continue;
        }
        // A pull by tag creates both a tag name and a digest name, and every pull labels the manifest with its source.
        let manifest = (image.repository(), record.digest.as_str());
        let has_both_names = digest_names.contains(&manifest) && tag_names.contains(&manifest);
        let pulled =
            has_both_names || content.get(&record.digest).is_some_and(|labels| has_source_label(labels, image));
        let side_loaded = !pulled;
        let preloaded = policy.is_preloaded(record, image);
        let needs_pin = policy.wants_pins && (side_loaded || preloaded || policy.matches_pattern(image));
        let step = policy.step_for(record, needs_pin, owner);
        planned.push(Planned { record, image: image.clone(), side_loaded, preloaded, step });
    }
    planned
}

/// Whether a manifest's labels say that it was pulled from this image's repository. The label's key ends with the registry's host,
/// without a port, and its value lists repository paths.
fn has_source_label(labels: &Labels, image: &ImageName) -> bool {
    let (authority, path) = image.repository().split_once('/').unwrap_or_default();
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    let key = format!("{SOURCE_LABEL}{}", host.trim_matches(['[', ']']));
    labels.get(&key).is_some_and(|paths| paths.split(',').any(|known| known == path))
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
    fn only_the_tag_of_an_imported_image_is_pinned() {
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
    fn a_preloaded_image_stays_pinned_until_its_machine_is_known_not_to_list_it() {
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
    fn patterns_match_short_names_and_names_without_a_tag() {
        for (pattern, name, expected) in [
            ("busybox", "docker.io/library/busybox:1.36", true),
            ("busybox:1.*", "busybox:1.36", true),
            ("r.test/*", "r.test/a/b:v1", true),
            ("r.test/a", "r.test/ab:v1", false),
            ("r.test/*", "r.test/a@sha256:ab", false),
            ("r.test/a@*", "r.test/a@sha256:ab", true),
        ] {
            let policy = PinPolicy::new(&Policy { pins: vec![pattern.into()], ..Policy::default() });
            assert_eq!(policy.matches_pattern(&image(name)), expected, "{pattern} on {name}");
        }
    }
}
