package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
)

// The release that clusterctl upgrades from, which is the one in go.mod.
const (
	olderVersion     = "v1.9.4"
	olderContract    = "v1beta1"
	olderCertManager = "v1.16.2"
	olderTag         = "older"
)

// olderRelease is where install.sh put that release. It is empty if the suite has nothing to upgrade from.
func olderRelease() string {
	if capiVersion == olderVersion || *published {
		return ""
	}
	return filepath.Join(*releaseFolder, "..", "v1.9")
}

func describeClusterctlUpgrade() {
	Describe("When testing clusterctl upgrades from "+olderVersion, Label("clusterctl-upgrade"), func() {
		capie2e.ClusterctlUpgradeSpec(ctx, func() capie2e.ClusterctlUpgradeSpecInput {
			// The spec downloads the older clusterctl.
			programs := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(*releaseFolder, "..", "..", "capi", "v1.9"))))
			DeferCleanup(programs.Close)
			// With no network, its look for a newer release would wait a minute each time.
			GinkgoT().Setenv("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")

			config := *e2eConfig
			config.Images = slices.Clone(config.Images)
			for _, provider := range providers {
				config.Images = append(config.Images, clusterctl.ContainerImage{Name: labImage(provider.image, olderTag), LoadBehavior: clusterctl.MustLoadImage})
			}
			return capie2e.ClusterctlUpgradeSpecInput{
				E2EConfig:                   &config,
				ClusterctlConfigPath:        clusterctlConfig,
				BootstrapClusterProxy:       management,
				ArtifactFolder:              artifactFolder(),
				UseKindForManagementCluster: true,
				InitWithBinary:              programs.URL + "/clusterctl",
				InitWithProvidersContract:   olderContract,
				InitWithKubernetesVersion:   config.Variables["KUBERNETES_VERSION_MANAGEMENT"],
			}
		})
	})
}
