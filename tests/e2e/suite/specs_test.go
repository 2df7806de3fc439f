package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"
	clusterctlcluster "sigs.k8s.io/cluster-api/cmd/clusterctl/client/cluster"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework"
)

// describeHealthySpecs declares the specs that must pass. Each has the title and the flavor that it has upstream.
func describeHealthySpecs() {
	describeSelfHosted("single-node self-hosted clusters", "self-hosted", "topology-no-workers", 0)
	describeSelfHosted("self-hosted clusters", "machine-pools", "topology", 1)
	describeLifecycleSpecs()
	if olderRelease() != "" {
		describeClusterctlUpgrade()
	}

	Describe("When testing KCP remediation", Label("kcp-remediation"), func() {
		capie2e.KCPRemediationSpec(ctx, func() capie2e.KCPRemediationSpecInput {
			return capie2e.KCPRemediationSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
			}
		})
	})

	describeQuickStart("quick-start with ClusterClass", "quick-start", ptr.To("topology"), checkProvisionedCluster)
	// `make test` runs this one, which has two nodes and none of the long checks.
	describeQuickStart("quick-start", "smoke", nil, runProvisionedHook)

	Describe("When testing MachineDeployment scale out/in", Label("md-scale"), func() {
		capie2e.MachineDeploymentScaleSpec(ctx, func() capie2e.MachineDeploymentScaleSpecInput {
			return capie2e.MachineDeploymentScaleSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
			}
		})
	})

	Describe("When testing MachineDeployment remediation", Label("md-remediation"), func() {
		capie2e.MachineDeploymentRemediationSpec(ctx, func() capie2e.MachineDeploymentRemediationSpecInput {
			return capie2e.MachineDeploymentRemediationSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
			}
		})
	})
}

func describeQuickStart(title, label string, flavor *string, whenProvisioned func(framework.ClusterProxy, string, string)) {
	Describe("When following the Cluster API "+title, Label(label), func() {
		capie2e.QuickStartSpec(ctx, func() capie2e.QuickStartSpecInput {
			return capie2e.QuickStartSpecInput{
				E2EConfig:               e2eConfig,
				ClusterctlConfigPath:    clusterctlConfig,
				BootstrapClusterProxy:   management,
				ArtifactFolder:          artifactFolder(),
				Flavor:                  flavor,
				PostMachinesProvisioned: whenProvisioned,
			}
		})
	})
}

// describeSelfHosted comes last because Ginkgo starts these specs in the order of their lines. On two cores, a self-hosted
// cluster's controllers lose their leases if other specs run beside it.
func describeSelfHosted(clusters, label, flavor string, workers int64) {
	Describe("When testing Cluster API working on "+clusters+" using ClusterClass", Label(label), func() {
		capie2e.SelfHostedSpec(ctx, func() capie2e.SelfHostedSpecInput {
			return capie2e.SelfHostedSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
				Flavor:                flavor,
				WorkerMachineCount:    &workers,
			}
		})
	})
}

func runProvisionedHook(_ framework.ClusterProxy, namespace, _ string) {
	Expect(runScript(ctx, *whenProvisioned, map[string]string{"NAMESPACE": namespace})).To(Succeed())
}

// checkProvisionedCluster makes the assertions that would catch deflake adding an owner or a finalizer, or writing over and over.
func checkProvisionedCluster(proxy framework.ClusterProxy, namespace, cluster string) {
	runProvisionedHook(proxy, namespace, cluster)
	objects := clusterctlcluster.FilterClusterObjectsWithNameFilter(cluster)

	By("Checking that owner references are resilient")
	framework.ValidateOwnerReferencesResilience(ctx, proxy, namespace, cluster, objects,
		framework.CoreOwnerReferenceAssertion, framework.ExpOwnerReferenceAssertions, framework.KubernetesReferenceAssertions,
		framework.KubeadmBootstrapOwnerReferenceAssertions, framework.KubeadmControlPlaneOwnerReferenceAssertions,
		framework.DockerInfraOwnerReferenceAssertions)

	By("Checking that finalizers are resilient")
	framework.ValidateFinalizersResilience(ctx, proxy, namespace, cluster, objects,
		framework.CoreFinalizersAssertionWithClassyClusters, framework.ExpFinalizersAssertion,
		framework.KubeadmControlPlaneFinalizersAssertion, framework.DockerInfraFinalizersAssertion)

	checkResourceVersions(proxy, namespace, cluster)
}

func checkResourceVersions(proxy framework.ClusterProxy, namespace, cluster string) {
	By("Checking that resourceVersions are stable")
	framework.ValidateResourceVersionStable(ctx, proxy, namespace, clusterctlcluster.FilterClusterObjectsWithNameFilter(cluster))
}
