package e2e

import (
	"os"
	"path/filepath"

	. "github.com/onsi/gomega"
	clusterctlconfig "sigs.k8s.io/cluster-api/cmd/clusterctl/client/config"
	capie2e "sigs.k8s.io/cluster-api/test/e2e"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	"sigs.k8s.io/yaml"
)

const stagingRegistry = "gcr.io/k8s-staging-cluster-api"

// A provider's manifest is one that install.sh rendered from its Go module.
var providers = []struct{ name, kind, manifest, image, publishedRegistry string }{
	{"cluster-api", "CoreProvider", "core", "cluster-api-controller", "registry.k8s.io/cluster-api"},
	{"kubeadm", "BootstrapProvider", "bootstrap", "kubeadm-bootstrap-controller", "registry.k8s.io/cluster-api"},
	{"kubeadm", "ControlPlaneProvider", "control-plane", "kubeadm-control-plane-controller", "registry.k8s.io/cluster-api"},
	{"docker", "InfrastructureProvider", "docker", "capd-manager", stagingRegistry},
}

func upstreamData(path string) string {
	return filepath.Join(*releaseFolder, "test", "e2e", "data", path)
}

func renderedManifest(name string) string {
	return filepath.Join(*releaseFolder, "manifests", name+".yaml")
}

// loadConfig adds the providers and their images to config.yaml. Upstream's own file cannot be loaded offline: it looks up releases.
func loadConfig() *clusterctl.E2EConfig {
	text, err := os.ReadFile(filepath.Join(*sourceFolder, "config.yaml"))
	Expect(err).NotTo(HaveOccurred())
	config := &clusterctl.E2EConfig{}
	Expect(yaml.UnmarshalStrict(text, config)).To(Succeed())

	var preloaded []string
	for _, provider := range providers {
		image := provider.publishedRegistry + "/" + provider.image + ":" + capiVersion
		if !*published {
			image = stagingRegistry + "/" + provider.image + "-amd64:dev"
			preloaded = append(preloaded, image)
		}
		source := clusterctl.ProviderVersionSource{
			Name:     capiVersion,
			Type:     clusterctl.URLSource,
			Value:    "file://" + renderedManifest(provider.manifest),
			Contract: capiContract,
			Replacements: []clusterctl.ComponentReplacement{
				{Old: "image: " + stagingRegistry + "/" + provider.image + ":.*", New: "image: " + image},
				// Without a request, a controller gets almost no CPU on a busy machine, and its liveness probe kills it.
				{Old: "( +)imagePullPolicy: Always", New: "${1}imagePullPolicy: IfNotPresent\n${1}resources: {requests: {cpu: 150m}}"},
			},
			Files: []clusterctl.Files{{SourcePath: upstreamData("shared/main/metadata.yaml")}},
		}
		if provider.name == "docker" {
			source.Files = append(source.Files, clusterTemplates()...)
		}
		config.Providers = append(config.Providers, clusterctl.ProviderConfig{
			Name: provider.name, Type: provider.kind, Versions: []clusterctl.ProviderVersionSource{source},
		})
	}

	if *published {
		// kind published a node image for this patch release.
		for _, name := range []string{"KUBERNETES_VERSION", "KUBERNETES_VERSION_MANAGEMENT", "KUBERNETES_VERSION_UPGRADE_TO"} {
			config.Variables[name] = "v1.32.0"
		}
		config.Variables["DOCKER_PRELOAD_IMAGES"] = "[]"
	} else {
		preloaded = append(preloaded, "quay.io/jetstack/cert-manager-controller:v1.21.3", "quay.io/jetstack/cert-manager-cainjector:v1.21.3")
	}
	for _, image := range preloaded {
		config.Images = append(config.Images, clusterctl.ContainerImage{Name: image, LoadBehavior: clusterctl.MustLoadImage})
	}
	config.Defaults()
	Expect(config.Validate()).To(Succeed())
	return config
}

func clusterTemplates() []clusterctl.Files {
	paths, err := filepath.Glob(renderedManifest("cluster-template*"))
	Expect(err).NotTo(HaveOccurred())
	var files []clusterctl.Files
	for _, path := range append(paths, upstreamData("infrastructure-docker/main/clusterclass-quick-start.yaml")) {
		files = append(files, clusterctl.Files{SourcePath: path})
	}
	return files
}

// createRepository writes clusterctl's local repository, and returns the path of its configuration.
func createRepository(config *clusterctl.E2EConfig) string {
	// It is outside the artifacts, which are then only what the run produced.
	folder := filepath.Join(*runFolder, "repository")
	docker := &config.Providers[len(config.Providers)-1]
	for _, fault := range faults {
		if len(fault.Patches) > 0 {
			docker.Files = append(docker.Files, fault.writeTemplate(folder))
		}
	}
	input := clusterctl.CreateRepositoryInput{E2EConfig: config, RepositoryFolder: folder}
	input.RegisterClusterResourceSetConfigMapTransformation(upstreamData("cni/kindnet/kindnet.yaml"), capie2e.CNIResources)
	path := clusterctl.CreateRepository(ctx, input)

	if !*published {
		// Without an override, clusterctl downloads cert-manager's manifest.
		manifest, err := os.ReadFile(filepath.Join(*releaseFolder, "..", "cert-manager.yaml"))
		Expect(err).NotTo(HaveOccurred())
		writeFile(filepath.Join(folder, "overrides", "cert-manager", clusterctlconfig.CertManagerDefaultVersion, "cert-manager.yaml"), manifest)
	}
	return path
}

func writeFile(path string, content []byte) {
	Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
	Expect(os.WriteFile(path, content, 0o644)).To(Succeed())
}
