// Package e2e runs Cluster API's exported specs unchanged, as a provider's suite does. docs/testing.md describes how to run it.
package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/test/framework"
	"sigs.k8s.io/cluster-api/test/framework/bootstrap"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	"sigs.k8s.io/cluster-api/test/framework/ginkgoextensions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	sourceFolder    = flag.String("e2e.source", "", "tests/e2e in the checkout")
	releaseFolder   = flag.String("e2e.release", "", "where install.sh put this release of Cluster API")
	runFolder       = flag.String("e2e.output", "", "where the artifacts folder and the records of injected faults go")
	published       = flag.Bool("e2e.published-images", false, "pull published images instead of using the lab's")
	faultFile       = flag.String("e2e.faults", "", "a table of faults to run instead of the healthy specs")
	afterKind       = flag.String("e2e.after-kind", "", "a script to run once the management cluster exists")
	whenProvisioned = flag.String("e2e.when-provisioned", "", "a script to run once quick start's machines are up")
	beforeTeardown  = flag.String("e2e.before-teardown", "", "a script to run before the management cluster is deleted")
)

var (
	ctx                    = context.Background()
	watchCtx, stopWatching = context.WithCancel(ctx)

	// Each Ginkgo process has these.
	e2eConfig        *clusterctl.E2EConfig
	clusterctlConfig string
	management       framework.ClusterProxy

	// Only the first process, which creates the management cluster, has this.
	kindCluster bootstrap.ClusterProvider
)

// What the first process tells the others.
type suiteState struct {
	ManagementClusterName, ClusterctlConfig, Kubeconfig string
}

func artifactFolder() string {
	return filepath.Join(*runFolder, "artifacts")
}

func TestE2E(t *testing.T) {
	g := NewWithT(t)
	ctrl.SetLogger(klog.Background())
	g.Expect(os.MkdirAll(artifactFolder(), 0o755)).To(Succeed())
	log, err := ginkgoextensions.EnableFileLogging(filepath.Join(artifactFolder(), "ginkgo-log.txt"))
	g.Expect(err).NotTo(HaveOccurred())
	defer log.Close()

	// The specs are declared here, because which ones there are depends on the flags.
	if *faultFile == "" {
		// Ginkgo shuffles only the top-level containers, so inside this one the longest specs start first.
		Describe("", describeHealthySpecs)
	} else {
		faults, err = readFaults(*faultFile)
		g.Expect(err).NotTo(HaveOccurred())
		for _, fault := range faults {
			describeFault(fault)
		}
	}
	// Quick start waits for its machine pool with Gomega's default of one second, which is enough only on a fast machine.
	SetDefaultEventuallyTimeout(5 * time.Minute)
	SetDefaultEventuallyPollingInterval(time.Second)
	RegisterFailHandler(Fail)
	RunSpecs(t, "capi-e2e")
}

var _ = SynchronizedBeforeSuite(func() []byte {
	config := loadConfig()
	repository := createRepository(config)

	By("Setting up the bootstrap cluster")
	kindCluster = bootstrap.CreateKindBootstrapClusterAndLoadImages(ctx, bootstrap.CreateKindBootstrapClusterAndLoadImagesInput{
		Name:               config.ManagementClusterName,
		KubernetesVersion:  config.Variables["KUBERNETES_VERSION_MANAGEMENT"],
		RequiresDockerSock: true,
		Images:             config.Images,
		LogFolder:          filepath.Join(artifactFolder(), "kind"),
	})
	e2eConfig, management = config, newProxy(kindCluster.GetKubeconfigPath())
	// Every spec depends on this node, so it must not have to share the CPU equally with a dozen others.
	Expect(runScript(ctx, `docker update --cpu-shares 4096 "$KIND_CLUSTER_NAME-control-plane"`, nil)).To(Succeed())
	Expect(runScript(ctx, *afterKind, nil)).To(Succeed())

	By("Initializing the bootstrap cluster")
	clusterctl.InitManagementClusterAndWatchControllerLogs(watchCtx, clusterctl.InitManagementClusterAndWatchControllerLogsInput{
		ClusterProxy:            management,
		ClusterctlConfigPath:    repository,
		InfrastructureProviders: config.InfrastructureProviders(),
		LogFolder:               filepath.Join(artifactFolder(), "clusters", management.GetName()),
	}, config.GetIntervals(management.GetName(), "wait-controllers")...)

	state, err := json.Marshal(suiteState{config.ManagementClusterName, repository, kindCluster.GetKubeconfigPath()})
	Expect(err).NotTo(HaveOccurred())
	return state
}, func(data []byte) {
	var state suiteState
	Expect(json.Unmarshal(data, &state)).To(Succeed())
	e2eConfig = loadConfig()
	e2eConfig.ManagementClusterName = state.ManagementClusterName
	clusterctlConfig = state.ClusterctlConfig
	management = newProxy(state.Kubeconfig)
})

var _ = SynchronizedAfterSuite(func() {}, func() {
	if management == nil {
		return
	}
	defer kindCluster.Dispose(ctx)
	defer stopWatching()

	By("Dumping logs from the bootstrap cluster")
	node := e2eConfig.ManagementClusterName + "-control-plane"
	folder := filepath.Join(artifactFolder(), "clusters", management.GetName(), "machines", node)
	if err := collectNodeLogs(management.GetLogCollector().CollectMachineLog, node, folder); err != nil {
		GinkgoWriter.Printf("Failed to get logs for node %s: %v\n", node, err)
	}
	Expect(runScript(ctx, *beforeTeardown, nil)).To(Succeed())
})

func newProxy(kubeconfig string) framework.ClusterProxy {
	scheme := runtime.NewScheme()
	framework.TryAddDefaultSchemes(scheme)
	collector := framework.WithMachineLogCollector(framework.DockerLogCollector{})
	return objectByObjectProxy{framework.NewClusterProxy("bootstrap", kubeconfig, scheme, collector)}
}

// collectNodeLogs presents a kind node to the collector as a Machine. Machine's package differs between releases, so its type is inferred.
func collectNodeLogs[Machine any](collect func(context.Context, client.Client, *Machine, string) error, node, folder string) error {
	var machine Machine
	fields := map[string]any{"metadata": map[string]any{"name": node}, "spec": map[string]any{"clusterName": node}}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &machine); err != nil {
		return err
	}
	return collect(ctx, management.GetClient(), &machine, folder)
}
