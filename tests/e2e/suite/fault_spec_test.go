package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/util"
)

// injection is one fault in one spec. Its exported fields are saved for the scorer.
type injection struct {
	Namespace string    `json:"namespace"`
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`
	// Whether every script of the fault ran to its end.
	Injected bool `json:"injected"`
	Failed   bool `json:"failed"`

	fault       fault
	cluster     string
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
		in := &injection{fault: f, cluster: f.Spec + "-" + util.RandomString(6)}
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
	return capie2e.QuickStartSpecInput{
		E2EConfig:             in.fault.config(),
		ClusterctlConfigPath:  clusterctlConfig,
		BootstrapClusterProxy: impatientProxy{management},
		ArtifactFolder:        artifactFolder(),
		ClusterName:           &in.cluster,
		Flavor:                ptr.To(in.fault.flavor()),
		WorkerMachineCount:    &in.fault.Workers,
		// Deleting with the fault still in place would fail too, and the spec would then have two truths.
		SkipCleanup:          !failsInDeletion,
		PostNamespaceCreated: in.namespaceCreated,
		PostMachinesProvisioned: func(proxy framework.ClusterProxy, namespace, cluster string) {
			in.inject(in.fault.WhenProvisioned, nil)
			if in.fault.CheckResourceVersions {
				checkResourceVersions(proxy, namespace, cluster)
			}
		},
	}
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
		PostNamespaceCreated:  in.namespaceCreated,
	}
}

func (in *injection) variables() map[string]string {
	return map[string]string{"NAMESPACE": in.Namespace, "QUICK_START_CLUSTER": in.cluster, "SAVED": filepath.Join(*runFolder, "saved-"+in.Namespace)}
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
	for _, script := range []string{in.fault.BeforeCluster, in.fault.InBackground, in.fault.WhenProvisioned, in.fault.BeforeTargetInit} {
		if script != "" {
			in.scriptsLeft++
		}
	}
	if !in.fault.Serial {
		in.waitForTurnToBoot()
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

// waitForTurnToBoot lets one spec at a time start its control plane. Several at once would overrun the short timeouts on a small machine.
func (in *injection) waitForTurnToBoot() {
	lock, err := os.Create(filepath.Join(*runFolder, "boot.lock"))
	Expect(err).NotTo(HaveOccurred())
	Expect(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)).To(Succeed())
	go func() {
		defer lock.Close()
		// Many faults keep the control plane from starting, so running out of time here is no error.
		limited, cancel := context.WithTimeout(ctx, 40*time.Second)
		defer cancel()
		_ = runScript(limited, "wait_for_control_plane", in.variables())
	}()
}

func (in *injection) finish() {
	in.End = time.Now()
	in.Failed = CurrentSpecReport().Failed()
	if in.stopBackground != nil && in.stopBackground() == nil && in.fault.InBackground != "" {
		in.scriptsLeft--
	}
	in.Injected = !in.Start.IsZero() && in.scriptsLeft == 0
	record, err := json.Marshal(in)
	Expect(err).NotTo(HaveOccurred())
	writeFile(filepath.Join(*runFolder, "injections", in.fault.Name+".json"), record)

	if in.Namespace != "" && in.fault.Spec != "self-hosted" {
		Expect(runScript(ctx, in.fault.Undo+"\ndelete_clusters", in.variables())).To(Succeed())
	}
}
