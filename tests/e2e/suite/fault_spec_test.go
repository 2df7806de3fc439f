package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	"sigs.k8s.io/cluster-api/util"
)

// injection is one fault in one spec. Its exported fields are saved for the scorer.
type injection struct {
	Namespace string    `json:"namespace"`
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`
	// Whether every script of the fault ran to its end.
	Injected               bool    `json:"injected"`
	Failed                 bool    `json:"failed"`
	Failure                *string `json:"failure"`
	FailedForAnotherReason bool    `json:"failedForAnotherReason"`
	// The name of quick start's Cluster.
	Cluster string `json:"cluster"`
	// The name of the object that the fault's script chose, if it chose one.
	Object string `json:"object"`

	fault       fault
	scriptsLeft int
	// Stops the background script, and gives its result.
	stopBackground func() error
}

// describeFault declares one of upstream's specs, with the fault injected through the hooks that the spec offers.
func describeFault(f fault) {
	decorators := []any{Label(f.Name)}
	if f.Serial {
		decorators = append(decorators, Serial)
	}
	Describe("With fault "+f.Name, append(decorators, func() {
		in := &injection{fault: f, Cluster: f.Spec + "-" + util.RandomString(6)}
		// An outer AfterEach runs after the spec's own, which collects the artifacts.
		AfterEach(in.finish)
		Context("in "+f.Spec, func() {
			if f.Spec == "self-hosted" {
				capie2e.SelfHostedSpec(ctx, in.selfHostedInput)
			} else {
				capie2e.QuickStartSpec(ctx, in.quickStartInput)
			}
		})
	})...)
}

func (in *injection) quickStartInput() capie2e.QuickStartSpecInput {
	_, failsInDeletion := in.fault.Timeouts["wait-delete-cluster"]
	proxy := management
	if in.fault.AppliesWholeTemplates {
		proxy = management.(objectByObjectProxy).ClusterProxy
	}
	return capie2e.QuickStartSpecInput{
		E2EConfig:             in.fault.config(),
		ClusterctlConfigPath:  clusterctlConfig,
		BootstrapClusterProxy: impatientProxy{proxy},
		ArtifactFolder:        artifactFolder(),
		ClusterName:           &in.Cluster,
		Flavor:                ptr.To(in.fault.flavor()),
		WorkerMachineCount:    &in.fault.Workers,
		// Deleting with the fault still in place would fail too, and the spec would then have two truths.
		SkipCleanup:             !failsInDeletion,
		PostNamespaceCreated:    in.namespaceCreated,
		ControlPlaneWaiters:     clusterctl.ControlPlaneWaiters{WaitForControlPlaneMachinesReady: in.waitForAddOns},
		PostMachinesProvisioned: in.provisioned,
	}
}

// waitForAddOns is the framework's wait for a ready control plane, which needs the CNI. Here it can have a timeout of its own.
func (in *injection) waitForAddOns(ctx context.Context, input clusterctl.ApplyCustomClusterTemplateAndWaitInput, result *clusterctl.ApplyCustomClusterTemplateAndWaitResult) {
	in.inject(in.fault.BeforeAddOns, nil)
	intervals := in.fault.config().GetIntervals(in.fault.Spec, "wait-add-ons")
	if intervals == nil {
		intervals = input.WaitForControlPlaneIntervals
	}
	framework.WaitForControlPlaneAndMachinesReady(ctx, framework.WaitForControlPlaneAndMachinesReadyInput{
		GetLister: input.ClusterProxy.GetClient(), Cluster: result.Cluster, ControlPlane: result.ControlPlane,
	}, intervals...)
}

// provisioned goes on from quick start with the framework's own steps. Upstream's specs for them need three times as many nodes.
func (in *injection) provisioned(proxy framework.ClusterProxy, namespace, name string) {
	if in.fault.Then == "upgrade" {
		in.takeTurn("wait_until has_nodes 2", 45*time.Second)
	}
	in.inject(in.fault.WhenProvisioned, nil)
	if in.fault.CheckResourceVersions {
		checkResourceVersions(proxy, namespace, name)
	}
	if in.fault.Then == "" {
		return
	}
	config, client := in.fault.config(), proxy.GetClient()
	cluster := framework.GetClusterByName(ctx, framework.GetClusterByNameInput{Getter: client, Namespace: namespace, Name: name})
	if in.fault.Then == "scaling" {
		By("Scaling the MachineDeployment out")
		framework.ScaleAndWaitMachineDeployment(ctx, framework.ScaleAndWaitMachineDeploymentInput{
			ClusterProxy: proxy,
			Cluster:      cluster,
			MachineDeployment: framework.GetMachineDeploymentsByCluster(ctx, framework.GetMachineDeploymentsByClusterInput{
				Lister: client, Namespace: namespace, ClusterName: name,
			})[0],
			Replicas:                  1,
			WaitForMachineDeployments: config.GetIntervals(in.fault.Spec, "wait-worker-nodes"),
		})
		return
	}
	By("Upgrading the control plane")
	framework.UpgradeControlPlaneAndWaitForUpgrade(ctx, framework.UpgradeControlPlaneAndWaitForUpgradeInput{
		ClusterProxy: proxy,
		Cluster:      cluster,
		ControlPlane: framework.GetKubeadmControlPlaneByCluster(ctx, framework.GetKubeadmControlPlaneByClusterInput{
			Lister: client, Namespace: namespace, ClusterName: name,
		}),
		KubernetesUpgradeVersion:    config.Variables["KUBERNETES_VERSION_UPGRADE_TO"],
		WaitForMachinesToBeUpgraded: config.GetIntervals(in.fault.Spec, "wait-machine-upgrade"),
		WaitForKubeProxyUpgrade:     config.GetIntervals(in.fault.Spec, "wait-machine-upgrade"),
	})
}

func (in *injection) selfHostedInput() capie2e.SelfHostedSpecInput {
	return capie2e.SelfHostedSpecInput{
		E2EConfig:             in.fault.config(),
		ClusterctlConfigPath:  clusterctlConfig,
		BootstrapClusterProxy: management,
		ArtifactFolder:        artifactFolder(),
		Flavor:                in.fault.flavor(),
		WorkerMachineCount:    &in.fault.Workers,
		SkipUpgrade:           true,
		SkipCleanup:           true,
		PostNamespaceCreated:  in.namespaceCreated,
	}
}

func (in *injection) variables() map[string]string {
	return map[string]string{"NAMESPACE": in.Namespace, "QUICK_START_CLUSTER": in.Cluster, "SAVED": filepath.Join(*runFolder, "saved-"+in.Namespace)}
}

func (in *injection) inject(script string, more map[string]string) {
	if script == "" {
		return
	}
	variables := in.variables()
	maps.Copy(variables, more)
	Expect(runScript(ctx, script, variables)).To(Succeed())
	in.scriptsLeft--
}

func (in *injection) namespaceCreated(proxy framework.ClusterProxy, namespace string) {
	// The self-hosted spec calls this again for the target of its move.
	if in.Namespace != "" {
		in.inject(in.fault.BeforeTargetInit, map[string]string{"KUBECONFIG": proxy.GetKubeconfigPath()})
		return
	}
	in.Namespace = namespace
	for _, script := range []string{in.fault.BeforeCluster, in.fault.InBackground, in.fault.BeforeAddOns, in.fault.WhenProvisioned, in.fault.BeforeTargetInit} {
		if script != "" {
			in.scriptsLeft++
		}
	}
	if in.fault.Spec == "self-hosted" {
		// Its providers lose their leases if another control plane starts while they do.
		in.takeTurn(`wait_until test -e "$RUN/artifacts/clusters/bootstrap/logs/$NAMESPACE/clusterctl-move.log"`, 150*time.Second)
	} else {
		in.takeTurn("wait_until has_booted", 40*time.Second)
	}
	in.Start = time.Now()
	in.inject(in.fault.BeforeCluster, nil)

	background, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() { result <- runScript(background, in.fault.InBackground, in.variables()) }()
	in.stopBackground = func() error {
		cancel()
		return <-result
	}
}

// takeTurn lets one spec at a time start a control plane. Several at once would overrun the short timeouts on a small machine.
// The turn ends when the script does, or at the limit.
func (in *injection) takeTurn(script string, limit time.Duration) {
	lock, err := os.Create(filepath.Join(*runFolder, "boot.lock"))
	Expect(err).NotTo(HaveOccurred())
	Expect(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)).To(Succeed())
	go func() {
		defer lock.Close()
		// Many faults keep the control plane from starting, so running out of time here is no error.
		limited, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		_ = runScript(limited, script, in.variables())
	}()
}

func (in *injection) finish() {
	in.End = time.Now()
	in.Failed = CurrentSpecReport().Failed()
	if in.Failed {
		in.Failure = ptr.To(CurrentSpecReport().Failure.Message + CurrentSpecReport().Failure.ForwardedPanic)
		in.FailedForAnotherReason = in.fault.FailedForAnotherReason != "" && runScript(ctx, in.fault.FailedForAnotherReason, in.variables()) == nil
	}
	// Most scripts choose no object, and so leave no file.
	object, _ := os.ReadFile(in.variables()["SAVED"] + ".object")
	in.Object = strings.TrimSpace(string(object))
	if in.stopBackground != nil && in.stopBackground() == nil && in.fault.InBackground != "" {
		in.scriptsLeft--
	}
	in.Injected = !in.Start.IsZero() && in.scriptsLeft == 0
	record, err := json.Marshal(in)
	Expect(err).NotTo(HaveOccurred())
	writeFile(filepath.Join(*runFolder, "injections", in.fault.Name+".json"), record)

	if in.Namespace != "" {
		// There may be nothing to undo: the spec can fail before the fault is injected, and a frozen process can be replaced.
		_ = runScript(ctx, in.fault.Undo, in.variables())
		Expect(runScript(ctx, "delete_clusters", in.variables())).To(Succeed())
	}
}
