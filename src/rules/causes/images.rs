//! Causes and log patterns for images and releases that cannot be pulled, loaded or downloaded, and for node containers that
//! cannot be created.

use super::image_lost::IMAGE_GARBAGE_COLLECTED;
use super::preload_ineffective::IMAGE_PRELOAD_INEFFECTIVE;
use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule =
    Rule { causes: &[&IMAGE_TAG_MISSING, &RATE_LIMITED, &REGISTRY_UNREACHABLE], patterns: PATTERNS, ..Rule::EMPTY };

static RATE_LIMITED: Cause = Cause {
    name: "RateLimited",
    origin: Some(Origin::Environment),
    meaning: "A registry or GitHub is rate limiting the run's requests.",
    evidence: "A pull or a download was answered with status 429 or toomanyrequests, or GitHub's API said that its \
               rate limit was reached. It is a candidate when a pull fails and the image was never seen on the node.",
    action: "None.",
    advice: "For a registry, run docker login on the host and preload the image, or give containerd a mirror. For \
             GitHub, set GITHUB_TOKEN, or point clusterctl at a local copy of the manifest. Retries count against the \
             limit too.",
    references: &[
        ("https://github.com/rancher/turtles/issues/1408", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/8426", &[]),
    ],
    effects: &[EffectKind::PullRefused, EffectKind::DownloadFailed, EffectKind::PodNotReady],
};

static IMAGE_TAG_MISSING: Cause = Cause {
    name: "ImageTagMissing",
    origin: Some(Origin::Test),
    meaning: "The test names an image tag that was never published.",
    evidence: "The registry told kind, CAPD, docker run or kubeadm's preflight check that it has no such tag, or the \
               tag has no build for the platform. It is only a candidate when a kubelet gets that answer, because the \
               image may have been meant to be preloaded.",
    action: "None.",
    advice: "Check the tag with `docker manifest inspect IMAGE`, then correct it or wait for its release. kind \
             publishes node images for only some Kubernetes versions: build the others with `kind build node-image`.",
    references: &[("https://github.com/kubernetes-sigs/cluster-api/issues/3795", &[])],
    effects: &[EffectKind::PullRefused, EffectKind::MachineNotStarted, EffectKind::PodNotReady],
};

static REGISTRY_UNREACHABLE: Cause = Cause {
    name: "RegistryUnreachable",
    origin: Some(Origin::Environment),
    meaning: "A registry, GitHub or a Go module proxy is failing, or cannot be reached over the network.",
    evidence: "A pull or a download ended in a 5xx status, a broken connection or a timeout. A node retries its pulls, \
               so a node's pulls must keep failing for 60 s. A pull by the host also counts if the host cannot look up \
               the registry's name.",
    action: "None.",
    advice: "Check the service's status page, then run again. If the error is a failed lookup, check the host's \
             network and /etc/resolv.conf. To depend less on the service, preload the images, keep provider manifests \
             in a local clusterctl repository, and use a caching proxy for other downloads.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13322", &[]),
        ("https://github.com/kubevirt/kubevirtci/issues/1330", &[]),
    ],
    effects: &[EffectKind::PullRefused, EffectKind::DownloadFailed],
};

/// The errors with which the kubelet, containerd and kubeadm report a failed image pull.
const NODE_PULL_FAILED: &[&str] = &[
    "failed to pull image",
    "failed to pull and unpack image",
    "failed to resolve reference",
    "failed to get sandbox image",
    "httpReadSeeker: failed open",
    "ErrImagePull",
];

/// The errors with which Docker, BuildKit, Podman and the test framework report a failed image pull.
const HOST_PULL_FAILED: &[&str] = &[
    "pulling container image",
    "error pulling image",
    "response from daemon: Get",
    "response from daemon: Head",
    "response from daemon: failed to resolve reference",
    "response from daemon: unknown: failed to",
    "received unexpected HTTP status",
    "failed to resolve source metadata",
    "initializing source docker://",
    "unable to copy from source docker://",
];

/// The errors with which clusterctl, the test framework, kubectl and Helm report a failed download.
const DOWNLOAD_FAILED: &[&str] = &[
    "from provider's repository",
    "failed to download file",
    "failed to get GitHub release",
    "failed to get GitHub latest version",
    "failed to get latest release",
    "failed to get repository versions",
    "failed to get the list of versions",
    "failed to get versions: ",
    "release not found for version",
    "error getting file, status code",
    "failed to get component source YAML",
    "failed to get https://",
    "unable to read URL",
    "failed to fetch https://",
];

const HTTP_429: &str = r"(?i)\b429:? Too Many Requests|(status( code)?:?|, got|returned error:) 429\b";

/// An HTTP 5xx status, or a connection that breaks after it was established.
const SERVER_ERROR_OR_RESET: &str = concat!(
    r"\b50[0234] (Internal Server|Bad Gateway|Service (Temporarily )?Unavailable|Gateway Time|\[\])",
    r"|(status( code)?:?|, got) 50[0234]\b|connection reset by peer|TLS handshake timeout|unexpected EOF",
    r#"|": EOF|INTERNAL_ERROR|server sent GOAWAY|client connection lost|registry is unavailable"#,
);

/// A connection that cannot be established. On a node with no internet access, losing a preloaded image gives this error too.
const CANNOT_CONNECT: &str =
    r"dial tcp \S+ (i/o timeout|connect: (connection timed out|network is unreach))|Client\.Timeout";

/// A DNS lookup that fails. "no such host" counts only for a well-known registry, because another name may be mistyped.
const LOOKUP_FAILED: &str = concat!(
    r"lookup \S+( on \S+)? (server misbehaving|(read|dial|write) udp|i/o timeout|Temporary failure in name resolution)",
    r"|lookup (([\w-]+\.)?(docker|gcr|quay|ghcr)\.io|registry\.k8s\.io)( on \S+|:) no such host",
);

/// The suite continues without the image, or the server is part of the cluster under test, and so may be the product.
const OPTIONAL_OR_IN_CLUSTER: &str = r"Unable to load image|:6443/|\.svc[:/.]";

/// The program continues without the image or tries another source, or the server is part of the cluster under test.
const RECOVERABLE_OR_IN_CLUSTER: &str = r"Unable to load image|trying next host|falling back|:6443/|\.svc[:/.]";

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`. `normal_for`
/// is how many seconds a healthy run can keep logging the message.
static PATTERNS: &[LogPattern] = &[
    // The regular expression is case-sensitive in order to exclude the API server's own reason, TooManyRequests.
    LogPattern::proves(
        &RATE_LIMITED,
        &["toomanyrequests", "pull rate limit", "error from registry: Rate exceeded"],
        "A registry refused a pull because of its rate limit",
    )
    .only_if(r"toomanyrequests|TOOMANYREQUESTS|reached your .*pull rate limit|registry: Rate exceeded")
    .unless(OPTIONAL_OR_IN_CLUSTER),
    LogPattern::proves(&RATE_LIMITED, NODE_PULL_FAILED, "A registry answered a node's pull with status 429")
        .only_if(HTTP_429)
        .unless(OPTIONAL_OR_IN_CLUSTER),
    LogPattern::proves(&RATE_LIMITED, HOST_PULL_FAILED, "A registry answered the host's pull with status 429")
        .only_if(HTTP_429)
        .unless(OPTIONAL_OR_IN_CLUSTER),
    // The suite continues without an image that has loadBehavior: tryLoad, and a node may still pull the image later.
    LogPattern::hints(&RATE_LIMITED, &["Unable to load image"], "A registry throttled the pull of an optional image")
        .only_if(r"toomanyrequests|TOOMANYREQUESTS|pull rate limit|429:? Too Many Requests"),
    LogPattern::proves(&RATE_LIMITED, DOWNLOAD_FAILED, "A download was answered with status 429")
        .only_if(HTTP_429)
        .unless(OPTIONAL_OR_IN_CLUSTER),
    // From clusterctl, go-github and GitHub itself.
    LogPattern::proves(
        &RATE_LIMITED,
        &["rate limit for github api", "API rate limit", "secondary rate limit", "403 rate limit exceeded"],
        "GitHub's API refused a request because of its rate limit",
    )
    .only_if(r"has been reached|limit (already )?exceeded for|still exceeded|exceeded a secondary|403 rate limit"),
    // From curl, git and wget, which do not say which server answered.
    LogPattern::implies(
        &RATE_LIMITED,
        &["requested URL returned error: 429", "ERROR 429: Too Many Requests", "HTTP Error 429"],
        "A script's download was answered with status 429",
    )
    .unless(r"googleapi"),
    LogPattern::proves(
        &IMAGE_TAG_MISSING,
        &["manifest for kindest/", "manifest unknown", "failed to resolve reference"],
        "The registry has no such tag of kind's image",
    )
    .only_if(r"(pulling container image|Command Output:|docker: Error).*kindest/(node|haproxy)\S* not found")
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    // The test framework prints Docker's answer on the line after kind's error. Scripts get the same answer in healthy
    // runs, when they try a pull before they build the image. So the line counts only in a failure message or at the
    // end of the output, and not next to a script's commands.
    LogPattern::implies(
        &IMAGE_TAG_MISSING,
        &["manifest for kindest/", "response from daemon: failed to resolve reference"],
        "The registry has no such tag of kind's image",
    )
    .only_if(r"(^ ?|exit status 1 )Error response from daemon: .*kindest/(node|haproxy)\S* not found")
    .unless(r"(^| )\++ |(?i:\bbuild)")
    .normal_for(3600),
    // Images that the suite loads are excluded, because the job may have been meant to build them.
    LogPattern::implies(
        &IMAGE_TAG_MISSING,
        &["pulling container image", "docker: Error response", "[ERROR ImagePull]"],
        "The registry has no such tag of an image that a machine needs",
    )
    .only_if(r"manifest unknown|manifest for \S+ not found|failed to resolve reference .*: not found")
    .unless(r"(Unable|Failed) to load image"),
    LogPattern::implies(
        &IMAGE_TAG_MISSING,
        &["no matching manifest for", "no match for platform in manifest", "no image found in manifest list for"],
        "The image was not published for this platform",
    )
    .only_if(r"(?i)pull|no matching manifest|docker://")
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    // Cluster API's CI script tries to pull each node image, and builds it if that fails.
    LogPattern::hints(
        &IMAGE_TAG_MISSING,
        &["response from daemon: manifest", "MANIFEST_UNKNOWN"],
        "A script pulled a tag that the registry does not have",
    )
    .unless(r"rpc error|ErrImagePull|(?i:to (pull|load) image)"),
    // These are only hints, because the image may have been meant to be on the node already.
    LogPattern::hints(&IMAGE_TAG_MISSING, NODE_PULL_FAILED, "The registry told a node that it has no such tag")
        .only_if(r"manifest unknown|failed to resolve (reference|image:) .*: not found")
        .unless(r"Unable to load image|trying next host")
        .normal_for(60),
    LogPattern::hints(&REGISTRY_UNREACHABLE, NODE_PULL_FAILED, "A node could not connect to a registry")
        .only_if(CANNOT_CONNECT)
        .unless(r"Unable to load image|trying next host")
        .normal_for(60),
    LogPattern::implies(
        &REGISTRY_UNREACHABLE,
        NODE_PULL_FAILED,
        "A registry failed or dropped the connection during a node's pull",
    )
    .only_if(SERVER_ERROR_OR_RESET)
    .unless(r"Unable to load image|trying next host|error reading from server")
    .normal_for(60),
    LogPattern::implies(
        &REGISTRY_UNREACHABLE,
        HOST_PULL_FAILED,
        "A registry failed or dropped the connection during the host's pull",
    )
    .only_if(SERVER_ERROR_OR_RESET)
    .unless(r"Unable to load image|docker\.sock"),
    LogPattern::implies(&REGISTRY_UNREACHABLE, HOST_PULL_FAILED, "The host could not connect to a registry")
        .only_if(CANNOT_CONNECT)
        .unless(r"Unable to load image|rpc error"),
    LogPattern::implies(&REGISTRY_UNREACHABLE, HOST_PULL_FAILED, "The host could not look up a registry's name")
        .only_if(LOOKUP_FAILED)
        .unless(r"Unable to load image|rpc error|too many open files"),
    LogPattern::implies(
        &REGISTRY_UNREACHABLE,
        DOWNLOAD_FAILED,
        "A server failed or dropped the connection during a download",
    )
    .only_if(SERVER_ERROR_OR_RESET)
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    LogPattern::implies(&REGISTRY_UNREACHABLE, DOWNLOAD_FAILED, "A download could not connect to its server")
        .only_if(CANNOT_CONNECT)
        .unless(RECOVERABLE_OR_IN_CLUSTER),
    // From the go command.
    LogPattern::implies(
        &REGISTRY_UNREACHABLE,
        &[
            "reading https://",
            "verifying module",
            "verifying go.mod",
            "TLS handshake timeout",
            "; INTERNAL_ERROR",
            "server sent GOAWAY",
            "client connection lost",
            "proxy.golang.org/",
            "sum.golang.org/",
        ],
        "A Go module proxy failed or dropped the connection",
    )
    .only_if(concat!(
        r"(/@v/|@v\d\S+ verifying ).*(: 50[0234] |connection (reset|timed out|lost)|(i/o|handshake) timeout",
        r#"|INTERNAL_ERROR|server sent GOAWAY|unexpected EOF|": EOF)"#,
    ))
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    LogPattern::hints(
        &REGISTRY_UNREACHABLE,
        &["requested URL returned error: 50", "error: RPC failed; curl", "error: RPC failed; HTTP 50"],
        "A server failed or dropped the connection during a script's download",
    ),
    // From ctr, which kind and CAPD run in the node to import an image.
    LogPattern::proves(
        &IMAGE_PRELOAD_INEFFECTIVE,
        &[
            "ctr: content digest",
            "ctr: rpc error: code = NotFound desc = content digest",
            "image might be filtered out",
            "ctr: unrecognized image format",
            "mismatched image rootfs and manifest layers",
        ],
        "containerd refused the image archive, which lacks a platform or a layer",
    )
    .unless(r"Unable to load image|(?i:pull)"),
    // From `kind load` and CAPD's preLoadImages.
    LogPattern::implies(
        &IMAGE_PRELOAD_INEFFECTIVE,
        &["not present locally", "failed to save image", "error saving image"],
        "The host does not have the image that was to be loaded",
    )
    .only_if(r#"image: "\S+" not present locally|reference does not exist|No such image"#)
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    LogPattern::implies(
        &IMAGE_PRELOAD_INEFFECTIVE,
        &["failed to detect containerd snapshotter", "unknown containerd config version"],
        "This release of kind is too old to load images into the node's containerd",
    )
    .unless(r"Unable to load image|failed with error"),
    LogPattern::implies(
        &IMAGE_PRELOAD_INEFFECTIVE,
        &["library/import-"],
        "containerd cannot find a loaded image under the import-DATE name that it generated",
    )
    .only_if(r"failed to (create|get image|check if).*library/import-\d{4}-\S+ not found"),
    // From the test framework, for an image with loadBehavior: tryLoad.
    LogPattern::hints(
        &IMAGE_PRELOAD_INEFFECTIVE,
        &["Unable to load image"],
        "The suite continued without an image that it could not load",
    )
    .only_if(r"into the kind cluster"),
    // From the kubelet.
    LogPattern::hints(
        &IMAGE_GARBAGE_COLLECTED,
        &[
            "Removing image to free bytes",
            "[imageGCManager]: Removing image",
            "is over the high threshold",
            "Attempting to delete unused images",
            "failed to garbage collect required amount of images",
            "Failed to free sufficient space by deleting unused images",
            "FreeDiskSpaceFailed",
        ],
        "The kubelet's image garbage collection was deleting images to free disk space",
    ),
    LogPattern::symptom(
        &[EffectKind::ImageMissing, EffectKind::PullRefused],
        &[
            "ErrImagePull",
            "ImagePullBackOff",
            "Back-off pulling image",
            "failed to pull image",
            "failed to pull and unpack image",
            "failed to resolve reference",
            "failed to get sandbox image",
            "pull access denied",
            "trying and failing to pull image",
        ],
        "An image cannot be pulled",
        "Check whether the image was ever on the node: look for \"Removing image\" in the kubelet's log, and for the \
         image under another name in `crictl images`. If the node never had the image, try to pull it by hand.",
    )
    .unless(r"Unable to load image|trying next host|e\.g\.")
    .normal_for(60),
    LogPattern::symptom(
        &[EffectKind::ImageMissing],
        &["ErrImageNeverPull", "is not present with pull policy of Never"],
        "A Pod has imagePullPolicy Never, and its image is not on the node",
        "Look for \"Removing image\" in the kubelet's log. If there is no such line, the image was not loaded into \
         this node under this name.",
    )
    .normal_for(90),
    LogPattern::symptom(
        &[EffectKind::LoadFailed, EffectKind::ImageMissing, EffectKind::PullRefused],
        &["error pulling image", "failure pulling container image", "failed to resolve source metadata"],
        "The host cannot pull an image",
        "Find out whether the job should have built the image. If not, run `docker pull` on the host and read the \
         registry's answer.",
    )
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    LogPattern::symptom(
        &[EffectKind::LoadFailed],
        &["failed to load image", "failed to pre-load images", "failed to save image", "error saving image"],
        "An image cannot be loaded into a node",
        "Read what ctr printed, which follows \"Command Output\", and check the host's free space with \
         `docker system df`.",
    )
    .unless(r"Unable to load image|pulling"),
    LogPattern::symptom(
        &[EffectKind::DownloadFailed],
        DOWNLOAD_FAILED,
        "A manifest or a release cannot be fetched",
        "Fetch the URL by hand from the same host. Status 404 means that the release or its file is not published.",
    )
    .unless(RECOVERABLE_OR_IN_CLUSTER),
    // From CAPD and kind.
    LogPattern::symptom(
        &[EffectKind::MachineNotStarted],
        &[
            "failed to create worker DockerMachine",
            "error creating container",
            "error starting container",
            "error container run failed with exit code",
            "failed with error: exit status 125",
            "could not find a log line that matches",
        ],
        "A node's or a load balancer's container was not created, or did not boot",
        "Read Docker's own error in the CAPD log or after \"Command Output\", and the container's boot log with \
         `docker logs`.",
    )
    // The test framework runs the conformance tests in a container too, and reports their failure in the same words.
    .unless(r"creating container exec|Unable to run conformance tests"),
];
