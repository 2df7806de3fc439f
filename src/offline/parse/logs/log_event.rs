//! Parses the log lines that record an action, such as an image deletion or a step of `clusterctl move`. No such event is a
//! fault by itself, but the rules find faults in their sequence.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};

use self::LogEventKind::{Installed, Move, Node};
use crate::facts::{ImageName, ImageRef, MoveStep, NamespacedName, NodeLogEvent};
use crate::offline::parse::Version;
use crate::util::text::{pattern, sanitize};

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum LogEventKind {
    Node(NodeLogEvent),
    Move(MoveStep),
    /// clusterctl installs a provider or cert-manager, or the suite loads an image into kind.
    Installed(Version),
}

type BuildEvent = fn(&Captures<'_>) -> Option<LogEventKind>;

/// Limits on the kubelet's messages, in characters.
const MAX_DISK_RECLAIM_MESSAGE_LENGTH: usize = 300;
const MAX_PULL_MESSAGE: usize = 600;

/// Each regular expression, and the function that builds the event from its captures.
/// `~` stands for a double quote, with as many backslashes as the log gives it.
const EVENT_FORMATS: [(&str, BuildEvent); 16] = [
    (
        r"((?:Disk usage on image filesystem is [^\x22]*over the high threshold|[Ee]viction manager: attempting to reclaim.{0,20}(?:ephemeral-storage|inodes)).*)",
        |captures| {
            Some(Node(NodeLogEvent::DiskReclaimStarted(sanitize(
                &captures[1].replace('"', ""),
                MAX_DISK_RECLAIM_MESSAGE_LENGTH,
            ))))
        },
    ),
    (r"Removing image .{0,60}?sha256:([0-9a-f]{12,64})", |captures| {
        Some(Node(NodeLogEvent::ImageGarbageCollected(captures[1].into())))
    }),
    (r"RemoveImage ~sha256:([0-9a-f]{12,64})", |captures| {
        Some(Node(NodeLogEvent::ImageDeleted(ImageRef::Id(captures[1].into()))))
    }),
    // containerd 1.6 prints the event as a Go struct.
    (r"ImageCreate event (?:name: ?~|&ImageCreate\{Name:)([^\s\x22\\,]+)", |captures| {
        Some(Node(NodeLogEvent::ImageCreated(image_ref(&captures[1])?)))
    }),
    (r"ImageDelete event (?:name: ?~|&ImageDelete\{Name:)([^\s\x22\\,]+)", |captures| {
        Some(Node(NodeLogEvent::ImageDeleted(image_ref(&captures[1])?)))
    }),
    (r"PullImage ~([^\s\x22\\]+)~ returns image reference ~sha256:([0-9a-f]{12,64})", |captures| {
        Some(Node(NodeLogEvent::ImagePulled { name: ImageName::parse(&captures[1])?, id: captures[2].into() }))
    }),
    (
        r"with ((?:ErrImagePull|ImagePullBackOff|ErrImageNeverPull): .*?image ~([^\s\x22\\]+)~.*?) pod=~([^/\s]+)/([^\s\x22\\]+)",
        |captures| {
            let message = sanitize(&captures[1].replace(['\\', '"'], ""), MAX_PULL_MESSAGE);
            Some(Node(NodeLogEvent::PullFailed {
                pod: NamespacedName::new(&captures[3], &captures[4]),
                image: ImageName::parse(&captures[2])?,
                message,
            }))
        },
    ),
    (
        r"Deleting machine container.*?[ \x22](?:DockerMachine|DevMachine|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |captures| Some(Move(MoveStep::ContainerDeleted { machine: captures[1].into(), in_machine_pool: false })),
    ),
    (r"Deleting Docker container.*?[ \x22]container(?:~)?[=:]~([\w.-]+)", |captures| {
        Some(Move(MoveStep::ContainerDeleted { machine: captures[1].into(), in_machine_pool: true }))
    }),
    (r"Deleting (?:DockerMachine|DevMachine)=~([\w.-]+)", |captures| {
        Some(Move(MoveStep::MachineDeletedFromSource(captures[1].into())))
    }),
    (r"Creating (Cluster|ClusterResourceSetBinding)=~([\w.-]+)", |captures| {
        let name = captures[2].into();
        Some(Move(if &captures[1] == "Cluster" {
            MoveStep::ClusterCreated(name)
        } else {
            MoveStep::BindingCreated(name)
        }))
    }),
    ("Resuming the target cluster", |_| Some(Move(MoveStep::TargetUnpaused))),
    (
        r"Binding because the owner Cluster no longer.*?[ \x22](?:ClusterResourceSetBinding|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |captures| Some(Move(MoveStep::BindingDeleted(captures[1].into()))),
    ),
    (r"Installing (?:provider )?[Pp]rovider=~([\w.-]+)~ [Vv]ersion=~(v[\w.+-]+)", |captures| {
        Some(Installed(Version::of_provider(&captures[1], &captures[2])))
    }),
    (r"Installing cert-manager [Vv]ersion=~(v[\w.+-]+)", |captures| {
        Some(Installed(Version::new("cert-manager", &captures[1])))
    }),
    (r"Loading image: ~([^\s\x22\\]+)", |captures| Version::of_image(&captures[1]).map(Installed)),
];

static PATTERNS: LazyLock<[Regex; EVENT_FORMATS.len()]> =
    LazyLock::new(|| EVENT_FORMATS.map(|(source, _)| pattern(&source.replace('~', r#"\\*""#))));
static ANY_PATTERN: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(PATTERNS.iter().map(Regex::as_str)).unwrap_or_default());

fn image_ref(name: &str) -> Option<ImageRef> {
    name.strip_prefix("sha256:")
        .map(|id| ImageRef::Id(id.into()))
        .or_else(|| ImageName::parse(name).map(ImageRef::Name))
}

impl LogEventKind {
    pub fn of(line: &str) -> Option<Self> {
        ANY_PATTERN.matches(line).into_iter().find_map(|index| {
            let (_, build_event) = EVENT_FORMATS[index];
            build_event(&PATTERNS[index].captures(line)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::LOG_EVENT_LITERALS;
    use crate::testing::{image, seeded};

    const ID: &str = "0123456789abcdef";

    fn samples() -> Vec<(&'static str, LogEventKind)> {
        let name = || ImageRef::Name(image("registry.test/app:dev"));
        let pod = NamespacedName::new("ns", "app-1");
        vec![
            (
                r#""Eviction manager: attempting to reclaim" resourceName="ephemeral-storage""#,
                Node(NodeLogEvent::DiskReclaimStarted(
                    "Eviction manager: attempting to reclaim resourceName=ephemeral-storage".into(),
                )),
            ),
            (
                r#""Removing image to free bytes" imageID="sha256:0123456789abcdef" size=1"#,
                Node(NodeLogEvent::ImageGarbageCollected(ID.into())),
            ),
            (
                r#"[imageGCManager]: Removing image "sha256:0123456789abcdef" to free 1 bytes"#,
                Node(NodeLogEvent::ImageGarbageCollected(ID.into())),
            ),
            (
                r#"{"msg":"Removing image to free bytes","v":0,"imageID":"sha256:0123456789abcdef"}"#,
                Node(NodeLogEvent::ImageGarbageCollected(ID.into())),
            ),
            (
                r#""Deleting Docker container" controller="dockermachinepool" name="pool" container="worker-x1""#,
                Move(MoveStep::ContainerDeleted { machine: "worker-x1".into(), in_machine_pool: true }),
            ),
            (
                r#"msg="RemoveImage \"sha256:0123456789abcdef\"""#,
                Node(NodeLogEvent::ImageDeleted(ImageRef::Id(ID.into()))),
            ),
            (
                r#"msg="ImageCreate event name:\"sha256:0123456789abcdef\" labels:{}""#,
                Node(NodeLogEvent::ImageCreated(ImageRef::Id(ID.into()))),
            ),
            (r#"msg="ImageDelete event name:\"registry.test/app:dev\"""#, Node(NodeLogEvent::ImageDeleted(name()))),
            (
                r#"msg="ImageDelete event &ImageDelete{Name:registry.test/app:dev,XXX_unrecognized:[],}""#,
                Node(NodeLogEvent::ImageDeleted(name())),
            ),
            (
                r#"msg="PullImage \"app\" returns image reference \"sha256:0123456789abcdef\"""#,
                Node(NodeLogEvent::ImagePulled { name: image("app"), id: ID.into() }),
            ),
            (
                r#"err="failed to \"StartContainer\" for \"a\" with ImagePullBackOff: \"Back-off pulling image \\\"app\\\"\"" pod="ns/app-1""#,
                Node(NodeLogEvent::PullFailed {
                    pod,
                    image: image("app"),
                    message: "ImagePullBackOff: Back-off pulling image app".into(),
                }),
            ),
            (
                r#""msg"="Deleting machine container" "name"="m1" "namespace"="ns""#,
                Move(MoveStep::ContainerDeleted { machine: "m1".into(), in_machine_pool: false }),
            ),
            (
                r#""Deleting machine container" controllerKind="DevMachine" DevMachine="ns/m1""#,
                Move(MoveStep::ContainerDeleted { machine: "m1".into(), in_machine_pool: false }),
            ),
            (
                r#"{"msg":"Deleting machine container","DockerMachine":{"name":"m1"}}"#,
                Move(MoveStep::ContainerDeleted { machine: "m1".into(), in_machine_pool: false }),
            ),
            (r#"Deleting DockerMachine="m1" Namespace="ns""#, Move(MoveStep::MachineDeletedFromSource("m1".into()))),
            (r#"Creating Cluster="c1" Namespace="ns""#, Move(MoveStep::ClusterCreated("c1".into()))),
            ("Resuming the target cluster", Move(MoveStep::TargetUnpaused)),
            (
                r#""deleting ClusterResourceSetBinding because the owner Cluster no longer exists" ClusterResourceSetBinding="ns/c1""#,
                Move(MoveStep::BindingDeleted("c1".into())),
            ),
            (
                r#"Installing provider="cluster-api" version="v1.9.5" targetNamespace="x""#,
                Installed(Version::new("provider cluster-api", "v1.9.5")),
            ),
            (r#"Installing cert-manager version="v1.16.2""#, Installed(Version::new("cert-manager", "v1.16.2"))),
            (
                r#"INFO: Loading image: "registry.test/app:dev""#,
                Installed(Version::new("image registry.test/app", "dev")),
            ),
        ]
    }

    #[test]
    fn each_sample_line_is_parsed_and_contains_a_prefilter_literal() {
        for (line, kind) in samples() {
            assert_eq!(LogEventKind::of(line), Some(kind), "{line}");
            assert!(
                LOG_EVENT_LITERALS.iter().any(|literal| line.to_lowercase().contains(&literal.to_lowercase())),
                "{line}"
            );
        }
        assert_eq!(LogEventKind::of(r#""Eviction manager: attempting to reclaim" resourceName="memory""#), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_prefix_does_not_hide_an_event(prefix in "[0-9:TZ .é-]{0,40}", (line, kind) in prop::sample::select(samples())) {
            prop_assert_eq!(LogEventKind::of(&format!("{prefix}{line}")), Some(kind));
        }
    }
}
