//! Clouds that refuse to hand out more.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind};
use crate::rules::{LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&CLOUD_QUOTA], patterns: PATTERNS, ..Rule::EMPTY };

static CLOUD_QUOTA: Cause = Cause {
    name: "CloudQuota",
    origin: Some(Origin::Environment),
    meaning: "A cloud account has reached a limit, or the cloud or the pool of test accounts has nothing left to give.",
    evidence: "A cloud's API refused a request with a quota error. Likely when it had no capacity, or when Boskos had \
               no free account. A Kubernetes ResourceQuota and throttled API calls do not count.",
    action: "None.",
    advice: "Delete what earlier runs leaked in the account and region. Then run fewer specs at once (GINKGO_NODES), \
             or ask for more of the quota in the error. If capacity is short, try another zone or machine size.",
    references: &[
        ("https://github.com/vmware-tanzu/community-edition/issues/2699", &[]),
        ("https://github.com/kubernetes/test-infra/issues/24631", &[]),
        ("https://github.com/kubernetes/test-infra/pull/16564", &[]),
    ],
    effects: &[EffectKind::MachineNotStarted],
};

static PATTERNS: &[LogPattern] = &[
    // The code must be there: CAPA's unit tests print the message alone.
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "LimitExceeded",
            "MaxSpotInstanceCountExceeded",
            "TooManyLoadBalancers",
            "TooManyTargetGroups",
            "TooManyBuckets",
        ],
        "AWS refused a request that would pass a limit of the account",
    )
    .with(concat!(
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
        "Azure refused a request that would pass a quota of the subscription",
    ),
    LogPattern::proves(
        &CLOUD_QUOTA,
        &["' exceeded"],
        "Google Cloud refused a request that would pass a quota of the project",
    )
    .with(r"Quota '[\w-]+' exceeded"),
    // Nova, Neutron, Cinder and Octavia.
    LogPattern::proves(
        &CLOUD_QUOTA,
        &[
            "Quota exceeded for ",
            "OverQuota",
            "exceeded for quota",
            "VolumeSizeExceedsAvailableQuota",
            "Quota has been met",
        ],
        "OpenStack refused a request that would pass a quota of the project",
    )
    .with(r"exceeded for (resources|cores|instances|ram|quota ')|\bOverQuota\b|AvailableQuota|has been met"),
    // Hetzner, IBM, DigitalOcean, Oracle, Linode and CloudStack.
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
        "The cloud refused a request that would pass a limit of the account",
    ),
    // Registries, filesystems, SDK retries and API rates have quotas too.
    LogPattern::implies(
        &CLOUD_QUOTA,
        &["QuotaExceeded", "QUOTA_EXCEEDED", "quota exceeded", "exceeds the quota", "exceed the quota"],
        "A cloud said that a quota is used up",
    )
    .with(r"(?i)code\W{1,4}quota_?exceeded|QuotaExceeded(Exception)?[:)]|fail.*(quota.?exceeded|exceeds? the quota)")
    .unless(concat!(
        r"(?i)(disk|retry|time|storage) ?quota|quota metric|per (minute|second|day)|rate.?limit|too ?many ?requests",
        r"|\bpull|resourcequota|is forbidden|etcd|\[sig-",
    )),
    // AWS, Azure, Google Cloud, Oracle and vSphere.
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
    // kubetest, boskosctl and the providers' boskos.py.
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
        "Boskos had no free account or project to lend",
    )
    .unless(r"dial tcp|status 5\d\d|\becho\b|\{MAX_RETRIES\}"),
    // A wrong size, image or zone gives the same answers.
    LogPattern::hints(
        &CLOUD_QUOTA,
        &["No valid host was found", "SkuNotAvailable", "InsufficientFreeAddressesInSubnet", "(resource_unavailable"],
        "The cloud found no place for the machine",
    ),
];
