package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/cluster-api/test/framework/clusterctl"
	"sigs.k8s.io/yaml"
)

// The table of this run. It is empty when the healthy specs run.
var faults []fault

// fault is a row of faults.yaml, whose header explains the fields.
type fault struct {
	Name, Area, Spec, Then        string
	Serial, CheckResourceVersions bool
	Workers                       int64
	Timeouts                      map[string]string
	Patches                       map[string]json.RawMessage
	Template                      []json.RawMessage

	BeforeCluster, InBackground, BeforeAddOns, WhenProvisioned, BeforeTargetInit, FailedForAnotherReason, Undo string

	// One of upstream's flavors, for a row with no template of its own.
	Flavor string
	// The framework's own retry applies, and not objectByObjectProxy's.
	AppliesWholeTemplates bool

	// Only the scorer reads it.
	Truth json.RawMessage
}

func readFaults(path string) ([]fault, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var table []fault
	if err := yaml.UnmarshalStrict(text, &table); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, row := range table {
		if !slices.Contains([]string{"quick-start", "self-hosted"}, row.Spec) {
			return nil, fmt.Errorf("%s: fault %s has the unknown spec %q", path, row.Name, row.Spec)
		}
	}
	return table, nil
}

// flavor names the fault's cluster template. The name is in the suite's log, so it is a number and does not describe the fault.
func (f fault) flavor() string {
	if len(f.Patches) == 0 && len(f.Template) == 0 {
		return f.Flavor
	}
	return fmt.Sprint("patched-", slices.IndexFunc(faults, func(other fault) bool { return other.Name == f.Name }))
}

// writeTemplate applies the fault's JSON merge patches to its own cluster template, or else to upstream's default one.
func (f fault) writeTemplate(folder string) clusterctl.Files {
	template, err := os.ReadFile(renderedManifest(*releaseFolder, "cluster-template"))
	Expect(err).NotTo(HaveOccurred())
	separator := []byte("\n---\n")
	documents := bytes.Split(template, separator)
	if len(f.Template) > 0 {
		documents = make([][]byte, len(f.Template))
		for index, object := range f.Template {
			documents[index], err = yaml.JSONToYAML(object)
			Expect(err).NotTo(HaveOccurred())
		}
	}
	for kind, patch := range f.Patches {
		// Of two objects of one kind, the first belongs to the control plane.
		index := slices.IndexFunc(documents, func(document []byte) bool { return bytes.Contains(document, []byte("\nkind: "+kind+"\n")) })
		Expect(index).NotTo(Equal(-1), "fault %s patches a %s, which the template lacks", f.Name, kind)
		object, err := yaml.YAMLToJSON(documents[index])
		Expect(err).NotTo(HaveOccurred())
		object, err = jsonpatch.MergePatch(object, patch)
		Expect(err).NotTo(HaveOccurred())
		documents[index], err = yaml.JSONToYAML(object)
		Expect(err).NotTo(HaveOccurred())
	}
	name := "cluster-template-" + f.flavor() + ".yaml"
	writeFile(filepath.Join(folder, name), bytes.Join(documents, separator))
	return clusterctl.Files{SourcePath: filepath.Join(folder, name), TargetName: name}
}

// config is the suite's configuration with the fault's timeouts, and with the version that its cluster starts from.
func (f fault) config() *clusterctl.E2EConfig {
	config := e2eConfig.DeepCopy()
	config.Intervals, config.Variables = maps.Clone(e2eConfig.Intervals), maps.Clone(e2eConfig.Variables)
	if f.Then == "upgrade" {
		config.Variables["KUBERNETES_VERSION"] = config.Variables["KUBERNETES_VERSION_UPGRADE_FROM"]
	}
	for key, timeout := range f.Timeouts {
		config.Intervals[f.Spec+"/"+key] = []string{timeout, "5s"}
	}
	return config
}
