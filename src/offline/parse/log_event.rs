//! Steps that programs log in any run. None is a fault, but together they can show one.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};

use self::LogEventKind::{Move, Node, ReleaseInstalled};
use crate::facts::{ImageName, ImageRef, MoveStep, NamespacedName, NodeLogEvent};
use crate::util::text::{pattern, sanitize};

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum LogEventKind {
    Node(NodeLogEvent),
    Move(MoveStep),
    /// clusterctl installs this release of Cluster API.
    ReleaseInstalled(String),
}

type Reader = fn(&Captures<'_>) -> Option<LogEventKind>;

/// `~` stands for a double quote, with as many backslashes as the log gives it.
const READERS: [(&str, Reader); 14] = [
    (
        r"((?:Disk usage on image filesystem is [^\x22]*over the high threshold|[Ee]viction manager: attempting to reclaim.{0,20}(?:ephemeral-storage|inodes)).*)",
        |found| Some(Node(NodeLogEvent::DiskReclaimStarted(sanitize(&found[1].replace('"', ""), 300)))),
    ),
    (r"Removing image .{0,60}?sha256:([0-9a-f]{12,64})", |found| {
        Some(Node(NodeLogEvent::ImageCollected(found[1].into())))
    }),
    (r"RemoveImage ~sha256:([0-9a-f]{12,64})", |found| {
        Some(Node(NodeLogEvent::ImageDeleted(ImageRef::Id(found[1].into()))))
    }),
    // containerd 1.6 prints the event as a Go struct.
    (r"ImageCreate event (?:name: ?~|&ImageCreate\{Name:)([^\s\x22\\,]+)", |found| {
        Some(Node(NodeLogEvent::ImageCreated(handle(&found[1])?)))
    }),
    (r"ImageDelete event (?:name: ?~|&ImageDelete\{Name:)([^\s\x22\\,]+)", |found| {
        Some(Node(NodeLogEvent::ImageDeleted(handle(&found[1])?)))
    }),
    (r"PullImage ~([^\s\x22\\]+)~ returns image reference ~sha256:([0-9a-f]{12,64})", |found| {
        Some(Node(NodeLogEvent::ImagePulled { name: ImageName::parse(&found[1])?, id: found[2].into() }))
    }),
    (
        r"with ((?:ErrImagePull|ImagePullBackOff|ErrImageNeverPull): .*?image ~([^\s\x22\\]+)~.*?) pod=~([^/\s]+)/([^\s\x22\\]+)",
        |found| {
            let message = sanitize(&found[1].replace(['\\', '"'], ""), 600);
            Some(Node(NodeLogEvent::PullFailed {
                pod: NamespacedName::new(&found[3], &found[4]),
                image: ImageName::parse(&found[2])?,
                message,
            }))
        },
    ),
    (
        r"Deleting machine container.*?[ \x22](?:DockerMachine|DevMachine|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |found| Some(Move(MoveStep::ContainerDeleted { machine: found[1].into(), in_machine_pool: false })),
    ),
    (r"Deleting Docker container.*?[ \x22]container(?:~)?[=:]~([\w.-]+)", |found| {
        Some(Move(MoveStep::ContainerDeleted { machine: found[1].into(), in_machine_pool: true }))
    }),
    (r"Deleting (?:DockerMachine|DevMachine)=~([\w.-]+)", |found| {
        Some(Move(MoveStep::MachineMovedOut(found[1].into())))
    }),
    (r"Creating (Cluster|ClusterResourceSetBinding)=~([\w.-]+)", |found| {
        let name = found[2].into();
        Some(Move(if &found[1] == "Cluster" { MoveStep::ClusterCreated(name) } else { MoveStep::BindingCreated(name) }))
    }),
    ("Resuming the target cluster", |_| Some(Move(MoveStep::TargetResumed))),
    (
        r"Binding because the owner Cluster no longer.*?[ \x22](?:ClusterResourceSetBinding|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |found| Some(Move(MoveStep::BindingDeleted(found[1].into()))),
    ),
    (r"Installing (?:provider )?[Pp]rovider=~cluster-api~ [Vv]ersion=~(v[\w.+-]+)", |found| {
        Some(ReleaseInstalled(found[1].into()))
    }),
];

static PATTERNS: LazyLock<[Regex; READERS.len()]> =
    LazyLock::new(|| READERS.map(|(source, _)| pattern(&source.replace('~', r#"\\*""#))));
static ANY: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(PATTERNS.iter().map(Regex::as_str)).unwrap_or_default());

fn handle(name: &str) -> Option<ImageRef> {
    name.strip_prefix("sha256:")
        .map(|id| ImageRef::Id(id.into()))
        .or_else(|| ImageName::parse(name).map(ImageRef::Name))
}

impl LogEventKind {
    pub fn of(line: &str) -> Option<Self> {
        ANY.matches(line).into_iter().find_map(|index| READERS[index].1(&PATTERNS[index].captures(line)?))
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
                Node(NodeLogEvent::ImageCollected(ID.into())),
            ),
            (
                r#"[imageGCManager]: Removing image "sha256:0123456789abcdef" to free 1 bytes"#,
                Node(NodeLogEvent::ImageCollected(ID.into())),
            ),
            (
                r#"{"msg":"Removing image to free bytes","v":0,"imageID":"sha256:0123456789abcdef"}"#,
                Node(NodeLogEvent::ImageCollected(ID.into())),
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
            (r#"Deleting DockerMachine="m1" Namespace="ns""#, Move(MoveStep::MachineMovedOut("m1".into()))),
            (r#"Creating Cluster="c1" Namespace="ns""#, Move(MoveStep::ClusterCreated("c1".into()))),
            ("Resuming the target cluster", Move(MoveStep::TargetResumed)),
            (
                r#""deleting ClusterResourceSetBinding because the owner Cluster no longer exists" ClusterResourceSetBinding="ns/c1""#,
                Move(MoveStep::BindingDeleted("c1".into())),
            ),
            (
                r#"Installing provider="cluster-api" version="v1.9.5" targetNamespace="x""#,
                ReleaseInstalled("v1.9.5".into()),
            ),
        ]
    }

    #[test]
    fn each_programs_wording_is_read_and_has_a_needle() {
        for (line, kind) in samples() {
            assert_eq!(LogEventKind::of(line), Some(kind), "{line}");
            assert!(
                LOG_EVENT_LITERALS.iter().any(|needle| line.to_lowercase().contains(&needle.to_lowercase())),
                "{line}"
            );
        }
        assert_eq!(LogEventKind::of(r#""Eviction manager: attempting to reclaim" resourceName="memory""#), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_prefix_does_not_hide_a_deed(prefix in "[0-9:TZ .é-]{0,40}", (line, kind) in prop::sample::select(samples())) {
            prop_assert_eq!(LogEventKind::of(&format!("{prefix}{line}")), Some(kind));
        }
    }
}
