//! Steps that programs log in any run. None is a fault, but together they can show one.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};

use crate::facts::{ImageName, NamespacedName};
use crate::util::text::{pattern, sanitize};

/// Containerd's names for an image: its ID, or a reference to it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum ImageRef {
    Id(String),
    Name(ImageName),
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum LogEventKind {
    /// The kubelet sets out to free disk space, in these words.
    Reclaims(String),
    /// The kubelet removes the image with this ID.
    Collects(String),
    /// containerd is asked to remove the image with this ID.
    Removes(String),
    Created(ImageRef),
    Deleted(ImageRef),
    Pulled(ImageName, String),
    PullFails {
        pod: NamespacedName,
        image: ImageName,
        message: String,
    },
    /// CAPD destroys the container of this machine.
    Destroys(String),
    /// CAPD's machine pool controller destroys the container of this machine, as it deletes the pool.
    DestroysPoolMachine(String),
    /// clusterctl deletes this CAPD machine from the source of a move.
    Moves(String),
    /// clusterctl creates an object of this kind and name in the target of a move.
    Creates(String, String),
    EndsMove,
    /// The core controller deletes this `ClusterResourceSetBinding` as an orphan.
    DropsBinding(String),
    /// clusterctl installs this release of Cluster API.
    Installs(String),
}

type Reader = fn(&Captures<'_>) -> Option<LogEventKind>;

/// `~` stands for a double quote, with as many backslashes as the log gives it.
const READERS: [(&str, Reader); 14] = [
    (
        r"((?:Disk usage on image filesystem is [^\x22]*over the high threshold|[Ee]viction manager: attempting to reclaim.{0,20}(?:ephemeral-storage|inodes)).*)",
        |found| Some(LogEventKind::Reclaims(sanitize(&found[1].replace('"', ""), 300))),
    ),
    (r"Removing image .{0,60}?sha256:([0-9a-f]{12,64})", |found| Some(LogEventKind::Collects(found[1].into()))),
    (r"RemoveImage ~sha256:([0-9a-f]{12,64})", |found| Some(LogEventKind::Removes(found[1].into()))),
    // containerd 1.6 prints the event as a Go struct.
    (r"ImageCreate event (?:name: ?~|&ImageCreate\{Name:)([^\s\x22\\,]+)", |found| {
        Some(LogEventKind::Created(handle(&found[1])?))
    }),
    (r"ImageDelete event (?:name: ?~|&ImageDelete\{Name:)([^\s\x22\\,]+)", |found| {
        Some(LogEventKind::Deleted(handle(&found[1])?))
    }),
    (r"PullImage ~([^\s\x22\\]+)~ returns image reference ~sha256:([0-9a-f]{12,64})", |found| {
        Some(LogEventKind::Pulled(ImageName::parse(&found[1])?, found[2].into()))
    }),
    (
        r"with ((?:ErrImagePull|ImagePullBackOff|ErrImageNeverPull): .*?image ~([^\s\x22\\]+)~.*?) pod=~([^/\s]+)/([^\s\x22\\]+)",
        |found| {
            let message = sanitize(&found[1].replace(['\\', '"'], ""), 600);
            Some(LogEventKind::PullFails {
                pod: NamespacedName::new(&found[3], &found[4]),
                image: ImageName::parse(&found[2])?,
                message,
            })
        },
    ),
    (
        r"Deleting machine container.*?[ \x22](?:DockerMachine|DevMachine|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |found| Some(LogEventKind::Destroys(found[1].into())),
    ),
    (r"Deleting Docker container.*?[ \x22]container(?:~)?[=:]~([\w.-]+)", |found| {
        Some(LogEventKind::DestroysPoolMachine(found[1].into()))
    }),
    (r"Deleting (?:DockerMachine|DevMachine)=~([\w.-]+)", |found| Some(LogEventKind::Moves(found[1].into()))),
    (r"Creating (Cluster|ClusterResourceSetBinding)=~([\w.-]+)", |found| {
        Some(LogEventKind::Creates(found[1].into(), found[2].into()))
    }),
    ("Resuming the target cluster", |_| Some(LogEventKind::EndsMove)),
    (
        r"Binding because the owner Cluster no longer.*?[ \x22](?:ClusterResourceSetBinding|name)(?:~)?[=:](?:\{~name~:)?~(?:[\w.-]+/)?([\w.-]+)",
        |found| Some(LogEventKind::DropsBinding(found[1].into())),
    ),
    (r"Installing (?:provider )?[Pp]rovider=~cluster-api~ [Vv]ersion=~(v[\w.+-]+)", |found| {
        Some(LogEventKind::Installs(found[1].into()))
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
                LogEventKind::Reclaims("Eviction manager: attempting to reclaim resourceName=ephemeral-storage".into()),
            ),
            (
                r#""Removing image to free bytes" imageID="sha256:0123456789abcdef" size=1"#,
                LogEventKind::Collects(ID.into()),
            ),
            (
                r#"[imageGCManager]: Removing image "sha256:0123456789abcdef" to free 1 bytes"#,
                LogEventKind::Collects(ID.into()),
            ),
            (
                r#"{"msg":"Removing image to free bytes","v":0,"imageID":"sha256:0123456789abcdef"}"#,
                LogEventKind::Collects(ID.into()),
            ),
            (
                r#""Deleting Docker container" controller="dockermachinepool" name="pool" container="worker-x1""#,
                LogEventKind::DestroysPoolMachine("worker-x1".into()),
            ),
            (r#"msg="RemoveImage \"sha256:0123456789abcdef\"""#, LogEventKind::Removes(ID.into())),
            (
                r#"msg="ImageCreate event name:\"sha256:0123456789abcdef\" labels:{}""#,
                LogEventKind::Created(ImageRef::Id(ID.into())),
            ),
            (r#"msg="ImageDelete event name:\"registry.test/app:dev\"""#, LogEventKind::Deleted(name())),
            (
                r#"msg="ImageDelete event &ImageDelete{Name:registry.test/app:dev,XXX_unrecognized:[],}""#,
                LogEventKind::Deleted(name()),
            ),
            (
                r#"msg="PullImage \"app\" returns image reference \"sha256:0123456789abcdef\"""#,
                LogEventKind::Pulled(image("app"), ID.into()),
            ),
            (
                r#"err="failed to \"StartContainer\" for \"a\" with ImagePullBackOff: \"Back-off pulling image \\\"app\\\"\"" pod="ns/app-1""#,
                LogEventKind::PullFails {
                    pod,
                    image: image("app"),
                    message: "ImagePullBackOff: Back-off pulling image app".into(),
                },
            ),
            (r#""msg"="Deleting machine container" "name"="m1" "namespace"="ns""#, LogEventKind::Destroys("m1".into())),
            (
                r#""Deleting machine container" controllerKind="DevMachine" DevMachine="ns/m1""#,
                LogEventKind::Destroys("m1".into()),
            ),
            (
                r#"{"msg":"Deleting machine container","DockerMachine":{"name":"m1"}}"#,
                LogEventKind::Destroys("m1".into()),
            ),
            (r#"Deleting DockerMachine="m1" Namespace="ns""#, LogEventKind::Moves("m1".into())),
            (r#"Creating Cluster="c1" Namespace="ns""#, LogEventKind::Creates("Cluster".into(), "c1".into())),
            ("Resuming the target cluster", LogEventKind::EndsMove),
            (
                r#""deleting ClusterResourceSetBinding because the owner Cluster no longer exists" ClusterResourceSetBinding="ns/c1""#,
                LogEventKind::DropsBinding("c1".into()),
            ),
            (
                r#"Installing provider="cluster-api" version="v1.9.5" targetNamespace="x""#,
                LogEventKind::Installs("v1.9.5".into()),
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
