package e2e

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
)

// describeLifecycleSpecs declares the specs that change, upgrade or delete a running cluster. Where a spec lets its caller choose,
// the cluster is as small as it can be, to fit on two cores.
func describeLifecycleSpecs() {
	Describe("When performing cluster deletion with ClusterClass", Label("cluster-deletion"), func() {
		capie2e.ClusterDeletionSpec(ctx, func() capie2e.ClusterDeletionSpecInput {
			return capie2e.ClusterDeletionSpecInput{
				E2EConfig:                e2eConfig,
				ClusterctlConfigPath:     clusterctlConfig,
				BootstrapClusterProxy:    management,
				ArtifactFolder:           artifactFolder(),
				Flavor:                   ptr.To("topology"),
				ControlPlaneMachineCount: ptr.To[int64](1),
				ClusterDeletionPhases: []capie2e.ClusterDeletionPhase{
					deletionPhase("Machine", "MachineDeployment", "MachineSet"),
					deletionPhase("Machine", "KubeadmControlPlane"),
					deletionPhase("DockerCluster", "DockerCluster"),
				},
			}
		})
	})

	Describe("When testing ClusterClass changes", Label("clusterclass-changes"), func() {
		capie2e.ClusterClassChangesSpec(ctx, func() capie2e.ClusterClassChangesSpecInput {
			verbose := map[string]any{"spec.template.spec.verbosity": int64(4)}
			mounts := []any{map[string]any{"containerPath": "/changed", "hostPath": "/tmp"}}
			return capie2e.ClusterClassChangesSpecInput{
				E2EConfig:                e2eConfig,
				ClusterctlConfigPath:     clusterctlConfig,
				BootstrapClusterProxy:    management,
				ArtifactFolder:           artifactFolder(),
				Flavor:                   "topology",
				ModifyControlPlaneFields: map[string]any{"spec.kubeadmConfigSpec.verbosity": int64(4)},

				ModifyMachineDeploymentBootstrapConfigTemplateFields:       verbose,
				ModifyMachinePoolBootstrapConfigTemplateFields:             verbose,
				ModifyMachineDeploymentInfrastructureMachineTemplateFields: map[string]any{"spec.template.spec.extraMounts": mounts},
				ModifyMachinePoolInfrastructureMachinePoolTemplateFields:   map[string]any{"spec.template.spec.template.extraMounts": mounts},
			}
		})
	})

	Describe("When testing ClusterClass rollouts", Label("clusterclass-rollout"), func() {
		capie2e.ClusterClassRolloutSpec(ctx, func() capie2e.ClusterClassRolloutSpecInput {
			return capie2e.ClusterClassRolloutSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
				Flavor:                "topology",
			}
		})
	})

	Describe("When testing MachineDeployment rolling upgrades", Label("md-rollout"), func() {
		capie2e.MachineDeploymentRolloutSpec(ctx, func() capie2e.MachineDeploymentRolloutSpecInput {
			return capie2e.MachineDeploymentRolloutSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
			}
		})
	})

	Describe("When testing Node drain", Label("node-drain"), func() {
		capie2e.NodeDrainTimeoutSpec(ctx, func() capie2e.NodeDrainTimeoutSpecInput {
			return capie2e.NodeDrainTimeoutSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
				Flavor:                ptr.To("topology"),
			}
		})
	})

	Describe("When upgrading a workload cluster using ClusterClass", Label("cluster-upgrade"), func() {
		capie2e.ClusterUpgradeConformanceSpec(ctx, func() capie2e.ClusterUpgradeConformanceSpecInput {
			// The spec wants this file even if it runs no conformance tests.
			e2eConfig.Variables["KUBETEST_CONFIGURATION"] = upstreamData(*releaseFolder, "kubetest/conformance.yaml")
			return capie2e.ClusterUpgradeConformanceSpecInput{
				E2EConfig:             e2eConfig,
				ClusterctlConfigPath:  clusterctlConfig,
				BootstrapClusterProxy: management,
				ArtifactFolder:        artifactFolder(),
				Flavor:                ptr.To("topology"),
				WorkerMachineCount:    ptr.To[int64](1),
				SkipConformanceTests:  true,
			}
		})
	})
}

// deletionPhase covers the objects of these kinds and their Machines. The spec holds up those of the blocking kind with a finalizer.
func deletionPhase(blockingKind string, kinds ...string) capie2e.ClusterDeletionPhase {
	isOfThePhase := func(owner metav1.OwnerReference) bool { return slices.Contains(kinds, owner.Kind) }
	return capie2e.ClusterDeletionPhase{
		ObjectFilter: func(object corev1.ObjectReference, owners []metav1.OwnerReference) bool {
			return slices.Contains(kinds, object.Kind) || (object.Kind == "Machine" && slices.ContainsFunc(owners, isOfThePhase))
		},
		BlockingObjectFilter: func(object corev1.ObjectReference, _ []metav1.OwnerReference) bool {
			return object.Kind == blockingKind
		},
	}
}
