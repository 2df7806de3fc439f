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
type provider struct{ name, kind, manifest, image, publishedRegistry string }

var providers = []provider{
	{"cluster-api", "CoreProvider", "core", "cluster-api-controller", "registry.k8s.io/cluster-api"},
	{"kubeadm", "BootstrapProvider", "bootstrap", "kubeadm-bootstrap-controller", "registry.k8s.io/cluster-api"},
	{"kubeadm", "ControlPlaneProvider", "control-plane", "kubeadm-control-plane-controller", "registry.k8s.io/cluster-api"},
	{"docker", "InfrastructureProvider", "docker", "capd-manager", stagingRegistry},
}

func upstreamData(release, path string) string {
	return filepath.Join(release, "test", "e2e", "data", path)
}

func renderedManifest(release, name string) string {
	return filepath.Join(release, "manifests", name+".yaml")
}

func labImage(name, tag string) string {
	return stagingRegistry + "/" + name + "-amd64:" + tag
}

// providerVersion describes one provider in the release that install.sh put into this folder.
func providerVersion(provider provider, release, version, contract, image string) clusterctl.ProviderVersionSource {
	source := clusterctl.ProviderVersionSource{
		Name:     version,
		Type:     clusterctl.URLSource,
		Value:    "file://" + renderedManifest(release, provider.manifest),
		Contract: contract,
		Replacements: []clusterctl.ComponentReplacement{
			{Old: "image: " + stagingRegistry + "/" + provider.image + ":.*", New: "image: " + image},
			// Without a request, a controller gets almost no CPU on a busy machine, and its liveness probe kills it.
			{Old: "( +)imagePullPolicy: Always", New: "${1}imagePullPolicy: IfNotPresent\n${1}resources: {requests: {cpu: 150m}}"},
		},
		Files: []clusterctl.Files{{SourcePath: filepath.Join(*sourceFolder, "metadata.yaml")}},
	}
	if provider.name == "docker" {
		source.Files = append(source.Files, clusterTemplates(release)...)
	}
	return source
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
			image = labImage(provider.image, "dev")
			preloaded = append(preloaded, image)
		}
		versions := []clusterctl.ProviderVersionSource{providerVersion(provider, *releaseFolder, capiVersion, capiContract, image)}
		if older := olderRelease(); older != "" {
			versions = append(versions, providerVersion(provider, older, olderVersion, olderContract, labImage(provider.image, olderTag)))
		}
		config.Providers = append(config.Providers, clusterctl.ProviderConfig{Name: provider.name, Type: provider.kind, Versions: versions})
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

func clusterTemplates(release string) []clusterctl.Files {
	paths, err := filepath.Glob(renderedManifest(release, "cluster-template*"))
	Expect(err).NotTo(HaveOccurred())
	var files []clusterctl.Files
	for _, path := range append(paths, upstreamData(release, "infrastructure-docker/main/clusterclass-quick-start.yaml")) {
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
		if fault.flavor() != fault.Flavor {
			docker.Files = append(docker.Files, fault.writeTemplate(folder))
		}
	}
	input := clusterctl.CreateRepositoryInput{E2EConfig: config, RepositoryFolder: folder}
	input.RegisterClusterResourceSetConfigMapTransformation(upstreamData(*releaseFolder, "cni/kindnet/kindnet.yaml"), capie2e.CNIResources)
	path := clusterctl.CreateRepository(ctx, input)

	if !*published {
		// Without an override, clusterctl downloads cert-manager's manifest.
		manifest, err := os.ReadFile(filepath.Join(*releaseFolder, "..", "cert-manager.yaml"))
		Expect(err).NotTo(HaveOccurred())
		for _, version := range []string{clusterctlconfig.CertManagerDefaultVersion, olderCertManager} {
			writeFile(filepath.Join(folder, "overrides", "cert-manager", version, "cert-manager.yaml"), manifest)
		}
	}
	return path
}

func writeFile(path string, content []byte) {
	Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
	Expect(os.WriteFile(path, content, 0o644)).To(Succeed())
}
