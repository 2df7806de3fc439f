//! The `CloudQuota` cause and its log patterns: cloud providers that refuse a request for lack of quota or capacity.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&CLOUD_QUOTA], patterns: PATTERNS, ..Rule::EMPTY };

static CLOUD_QUOTA: Cause = Cause {
    name: "CloudQuota",
    origin: Some(Origin::Environment),
    meaning: "A cloud account has reached a quota, the cloud is out of capacity, or Boskos has no free test account.",
    evidence: "A cloud's API refused a request with a quota error. It is Likely when the cloud had no capacity, or \
               when Boskos had no free account. A Kubernetes ResourceQuota and throttled API calls do not count.",
    action: "None.",
    advice: "Delete what earlier runs leaked in the account and region. Then run fewer specs at once (GINKGO_NODES), \
             or request an increase of the quota that the error names. If capacity is short, try another zone or \
             machine size.",
    references: &[
        ("https://github.com/vmware-tanzu/community-edition/issues/2699", &[]),
        ("https://github.com/kubernetes/test-infra/issues/24631", &[]),
        ("https://github.com/kubernetes/test-infra/pull/16564", &[]),
    ],
    effects: &[EffectKind::MachineNotStarted],
};

/// A line matches a pattern if it contains one of the listed strings, matches any `only_if`, and does not match any `unless`.
static PATTERNS: &[LogPattern] = &[
    // The error code is required, because CAPA's unit tests print the message without the code.
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "LimitExceeded",
            "MaxSpotInstanceCountExceeded",
            "TooManyLoadBalancers",
            "TooManyTargetGroups",
            "TooManyBuckets",
        ],
        "AWS refused a request that would exceed a limit of the account",
    )
    .only_if(concat!(
        r"\b(Address|Vpc|Vcpu|Instance|Volume|Subnet|Route|RouteTable|Resource|Snapshot|VpcEndpoint|NetworkInterface",
        r"|\w*Gateway|\w*SecurityGroup)LimitExceeded(Exception)?\b|\bLimitExceeded(Exception)?: .*(?i:quota|maximum)",
        r"|(MaxSpotInstanceCountExceeded|TooMany(LoadBalancers|TargetGroups|Buckets)):",
    )),
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "results in exceeding approved",
            "results in exceeding quota limit",
            "exceeded. Maximum allowed:",
            "CountLimitReached",
            "ResourceCountExceedsLimit",
            "InsufficientVCPUQuota",
            "ResourceGroupQuotaExceeded",
            "RoleAssignmentLimitExceeded",
        ],
        "Azure refused a request that would exceed a quota of the subscription",
    ),
    LogPattern::proves(
        &CLOUD_QUOTA,
        &["' exceeded"],
        "Google Cloud refused a request that would exceed a quota of the project",
    )
    .only_if(r"Quota '[\w-]+' exceeded"),
    // From Nova, Neutron, Cinder and Octavia.
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "Quota exceeded for ",
            "OverQuota",
            "exceeded for quota",
            "VolumeSizeExceedsAvailableQuota",
            "Quota has been met",
        ],
        "OpenStack refused a request that would exceed a quota of the project",
    )
    .only_if(r"exceeded for (resources|cores|instances|ram|quota ')|\bOverQuota\b|AvailableQuota|has been met"),
    // From Hetzner, IBM, DigitalOcean, Oracle, Linode and CloudStack.
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "resource_limit_exceeded",
            "will put the user over quota",
            "exceed your droplet limit",
            "service limits were exceeded",
            "Account Limit reached. Please open a support",
            "Maximum number of resources of type",
        ],
        "The cloud refused a request that would exceed a limit of the account",
    ),
    // Registries, filesystems, SDK retries and API rate limits also report quotas, and are excluded.
    LogPattern::implies(
        &CLOUD_QUOTA,
        &["QuotaExceeded", "QUOTA_EXCEEDED", "quota exceeded", "exceeds the quota", "exceed the quota"],
        "A cloud said that a quota is used up",
    )
    .only_if(r"(?i)code\W{1,4}quota_?exceeded|QuotaExceeded(Exception)?[:)]|fail.*(quota.?exceeded|exceeds? the quota)")
    .unless(concat!(
        r"(?i)(disk|retry|time|storage) ?quota|quota metric|per (minute|second|day)|rate.?limit|too ?many ?requests",
        r"|\bpull|resourcequota|is forbidden|etcd|\[sig-",
    )),
    // From AWS, Azure, Google Cloud, Oracle and vSphere.
    LogPattern::implies(
        &CLOUD_QUOTA,
        &[
            "InsufficientInstanceCapacity",
            "ZonalAllocationFailed",
            "OverconstrainedAllocationRequest",
            "OverconstrainedZonalAllocationRequest",
            "do not have sufficient capacity for the requested VM size",
            "ZONE_RESOURCE_POOL_EXHAUSTED",
            "does not have enough resources available to fulfill the request",
            "Out of host capacity",
            "Insufficient disk space on datastore",
            "Insufficient resources to satisfy configured failover level",
            "available in the parent resource pool is insufficient",
            "host does not have sufficient memory resources",
            "host does not have sufficient CPU resources",
        ],
        "The cloud has no capacity left for the machine",
    ),
    // From kubetest, boskosctl and the providers' boskos.py.
    LogPattern::implies(
        &CLOUD_QUOTA,
        &[
            "boskos failed to acquire",
            "boskos does not have a free",
            "failed to acquire a resource",
            "failed to get a Boskos resource",
            "failed to get project from boskos",
            "could not allocate host after",
            "error getting account from boskos",
        ],
        "Boskos had no free account or project to lease",
    )
    .unless(r"dial tcp|status 5\d\d|\becho\b|\{MAX_RETRIES\}"),
    // These are only hints, because a wrong machine size, image or zone gives the same errors.
    LogPattern::hints(
        &CLOUD_QUOTA,
        &["No valid host was found", "SkuNotAvailable", "InsufficientFreeAddressesInSubnet", "(resource_unavailable"],
        "The cloud could not find a host, a size or an address for the machine",
    ),
];
