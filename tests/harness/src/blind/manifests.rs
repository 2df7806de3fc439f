//! The real manifests that faults are drawn from.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::{Change, Object, Part, Site, TestSuite};
use crate::{repository, text};

pub struct Manifests(pub BTreeMap<Part, Vec<Value>>);

fn read(path: &Path) -> Vec<Value> {
    let yaml = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    // A provider's CRDs are larger than the parser accepts by default.
    let objects: Vec<Value> =
        serde_saphyr::from_multiple_with_options(&yaml, serde_saphyr::options! { budget: None }).unwrap();
    objects.into_iter().filter(Value::is_object).collect()
}

pub(super) fn identity(object: &Value) -> Object {
    Object::new(text(&object["kind"]), text(&object["metadata"]["name"]))
}

impl Manifests {
    /// Reads a suite's manifests from the lab's cache, where tests/e2e/install.sh has put them.
    pub fn load(suite: TestSuite, cache: &Path) -> Self {
        let (release, project) = (cache.join("e2e/v1.9"), cache.join("e2e/operator/project"));
        let rendered = |name: &str| read(&release.join(format!("manifests/{name}.yaml")));
        Self(match suite {
            TestSuite::ClusterApi => BTreeMap::from([
                (Part::Template, rendered("cluster-template")),
                (Part::AddOn, read(&release.join("test/e2e/data/cni/kindnet/kindnet.yaml"))),
                (Part::Provider, ["core", "bootstrap", "control-plane", "docker"].map(rendered).concat()),
            ]),
            TestSuite::Kubebuilder => BTreeMap::from([(Part::Operator, read(&project.join("dist/install.yaml")))]),
            TestSuite::Chainsaw => {
                let files = [
                    project.join("config/samples/cache_v1alpha1_memcached.yaml"),
                    repository("tests/e2e/operator/client.yaml"),
                ];
                BTreeMap::from([(Part::Sample, files.map(|path| read(&path)).concat())])
            }
        })
    }

    /// The objects of one part, with the site's edit made if it is in that part.
    pub fn edited(&self, part: Part, site: &Site) -> Vec<Value> {
        let mut objects = self.0[&part].clone();
        if let Change::Edit(patch) = &site.change
            && site.part == part
        {
            let object = objects.iter_mut().find(|object| identity(object) == site.object).unwrap();
            json_patch::patch(object, patch).unwrap();
        }
        objects
    }

    /// The schema of a custom resource, or null.
    pub(super) fn schema_of(&self, object: &Value) -> &Value {
        let mut objects = self.0.values().flatten();
        let Some(crd) = objects.find(|crd| crd["spec"]["names"]["kind"] == object["kind"]) else { return &Value::Null };
        let version = text(&object["apiVersion"]).rsplit('/').next().unwrap();
        let served = crd["spec"]["versions"].as_array().unwrap().iter().find(|served| served["name"] == version);
        &served.unwrap()["schema"]["openAPIV3Schema"]
    }

    /// Whether a role gives its rules to anyone. A scaffold also has roles that are only examples.
    pub(super) fn is_in_use(&self, role: &Value) -> bool {
        let is_aggregated = role["metadata"]["labels"].to_string().contains("aggregate-to");
        is_aggregated || self.0.values().flatten().any(|binding| binding["roleRef"]["name"] == role["metadata"]["name"])
    }
}
