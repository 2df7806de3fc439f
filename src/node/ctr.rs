//! Implements `Runtime` by running `ctr` and `crictl` in a node's Docker container, and parses their output. kind's node images
//! include both programs.
//!
//! `Runtime` is deflake's interface to one node's containerd. The controller uses this implementation to pin and restore images
//! through Docker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{Stream, TryFutureExt, TryStreamExt};
use serde_json::Value;

use super::{CriPins, Labels, NAMESPACE, Record, Result, Runtime, RuntimeError};
use crate::facts::{ImageName, Json};
use crate::node::docker::{Docker, DockerError, NodeContainer};

const IMPORT_DEADLINE: Duration = Duration::from_mins(5);
/// The exit statuses for a program that is missing or cannot be run.
const NOT_RUNNABLE: [i64; 2] = [126, 127];

pub(crate) struct Ctr {
    docker: Docker,
    container: NodeContainer,
}

impl From<DockerError> for RuntimeError {
    fn from(error: DockerError) -> Self {
        Self(error.0)
    }
}

/// The command line that runs `ctr` with these arguments.
fn ctr<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [&["ctr", "--namespace", NAMESPACE], args].concat()
}

impl Ctr {
    pub fn new(docker: &Docker, container_id: &str) -> Self {
        Self { docker: docker.clone(), container: NodeContainer::new(docker.clone(), container_id.into()) }
    }

    async fn run(&self, args: &[&str]) -> Result<String> {
        Ok(self.container.run(&ctr(args)).await?.text()?)
    }

    /// Loads an image from the host's Docker, as CAPD does. Returns false if the node already has the image.
    pub async fn restore(&self, image: &ImageName) -> Result<bool> {
        if self.has(image).await? {
            return Ok(false);
        }
        let archive = self
            .docker
            .save(image)
            .await
            .map_err(|error| RuntimeError(format!("the host's Docker cannot export the image: {error}")))?;
        self.container.run_with(&ctr(&["images", "import", "-"]), archive, IMPORT_DEADLINE).await?.text()?;
        // Docker's archive has an image's tags, but no name with a digest.
        if !self.has(image).await? {
            return Err(RuntimeError("the host's copy was imported, but not under this name".into()));
        }
        Ok(true)
    }

    async fn has(&self, image: &ImageName) -> Result<bool> {
        Ok(self.records().await?.iter().any(|record| record.name == image.as_str()))
    }
}

impl Runtime for Ctr {
    const OWNER: &str = "docker";

    async fn version(&self) -> Result<String> {
        let output = self.run(&["version"]).await?;
        let version = parse_server_version(&output);
        version.map(String::from).ok_or_else(|| RuntimeError("`ctr version` printed no server version".into()))
    }

    fn image_events(&self) -> impl Stream<Item = Result<()>> + Send {
        async { self.container.follow(&ctr(&["events", r#"topic~="^/images/""#])).await }
            .try_flatten_stream()
            .err_into()
    }

    async fn records(&self) -> Result<Vec<Record>> {
        Ok(parse_images(&self.run(&["images", "list"]).await?))
    }

    async fn content_labels(&self, _: &BTreeSet<&str>) -> Result<BTreeMap<String, Labels>> {
        Ok(parse_content(&self.run(&["content", "list"]).await?))
    }

    async fn set_labels(&self, name: &str, labels: &[(&str, &str)]) -> Result<()> {
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let args: Vec<_> = ["images", "label", name].into_iter().chain(labels.iter().map(String::as_str)).collect();
        self.run(&args).await.map(drop)
    }

    async fn cri_pins(&self) -> Result<Option<CriPins>> {
        let output = self
            .container
            .run(&["crictl", "--image-endpoint=unix:///run/containerd/containerd.sock", "images", "-o=json"])
            .await?;
        if NOT_RUNNABLE.contains(&output.status) {
            return Ok(None);
        }
        let list = serde_json::from_str(&output.text()?)
            .map_err(|error| RuntimeError(format!("cannot parse the output of `crictl images`: {error}")))?;
        Ok(parse_cri_pins(&list))
    }
}

/// Reads the output of `ctr version`, which has a section for the client and then one for the server.
fn parse_server_version(output: &str) -> Option<&str> {
    let (_, server) = output.split_once("Server:")?;
    let version = server.lines().find_map(|line| line.trim().strip_prefix("Version:"))?;
    Some(version.trim())
}

/// Reads the output of `crictl images`. Returns `None` if crictl is too old to print the `pinned` field.
fn parse_cri_pins(list: &Value) -> Option<CriPins> {
    let mut pins = BTreeMap::new();
    for image in list.items("images") {
        let pinned = image["pinned"].as_bool()?;
        for name in image.texts("repoTags").chain(image.texts("repoDigests")).filter_map(ImageName::parse) {
            pins.insert(name, pinned);
        }
    }
    Some(pins)
}

/// Reads the output of `ctr images list`, which has the columns REF, TYPE, DIGEST, SIZE, PLATFORMS and LABELS.
fn parse_images(table: &str) -> Vec<Record> {
    let record = |row: &str| {
        let mut columns = row.split_whitespace();
        let name = columns.next()?;
        // The digest is the second column if TYPE is empty.
        let digest = columns.take(2).find(|column| column.starts_with("sha"))?;
        Some(Record { name: name.into(), digest: digest.into(), labels: parse_labels(&row[name.len()..]) })
    };
    table.lines().skip(1).map(str::trim).filter_map(record).collect()
}

/// Reads the output of `ctr content list`, which has the columns DIGEST, SIZE, AGE and LABELS.
fn parse_content(table: &str) -> BTreeMap<String, Labels> {
    let rows = table.lines().skip(1).filter_map(|row| row.split_once(char::is_whitespace));
    rows.map(|(digest, rest)| (digest.into(), parse_labels(rest))).collect()
}

/// The labels start in the first column that has an `=`, and run to the end of the row. Commas separate the labels, but can also
/// occur in a value, so a part without an `=` continues the previous value.
fn parse_labels(row: &str) -> Labels {
    let Some(first_equals) = row.find('=') else { return Labels::new() };
    let start = row[..first_equals].rfind([' ', '\t']).map_or(0, |space| space + 1);
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in row[start..].trim_end().split(',') {
        if let Some((key, value)) = part.split_once('=') {
            pairs.push((key.into(), value.into()));
        } else if let Some((_, value)) = pairs.last_mut() {
            value.push(',');
            value.push_str(part);
        }
    }
    pairs.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn reads_rows_with_no_labels_and_with_spaces_or_commas_in_label_values() {
        let images = parse_images(
            "REF TYPE DIGEST SIZE PLATFORMS LABELS\na:1 t sha256:ab 1.0 MiB linux/amd64,linux/arm64 -\nb:1 t sha256:cd 2 B - k=two words,p=q \n",
        );
        assert_eq!((images[0].digest.as_str(), images[0].labels.len()), ("sha256:ab", 0));
        assert_eq!(images[1].labels, Labels::from([("k".into(), "two words".into()), ("p".into(), "q".into())]));

        let content =
            parse_content("DIGEST\tSIZE\tAGE\tLABELS\nsha256:ab\t1kB\tAbout a minute\tsource.r.test=x/a,x/b,gc=1\n");
        assert_eq!(content["sha256:ab"]["source.r.test"], "x/a,x/b");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_labels_that_ctr_prints_are_read_back(labels in prop::collection::btree_map("[a-z./-]{1,9}", "[a-z]{1,4}([ ,][a-z]{1,4})?", 0..4)) {
            let column: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let table = format!("REF\nr.test/a:1 type sha256:ab 1.0 MiB linux/amd64 {} \n", column.join(","));
            prop_assert_eq!(&parse_images(&table)[0].labels, &labels);
        }

        #[test]
        fn any_text_gives_at_most_one_record_a_line(table in "(?s)(sha|[ =,\n]|.){0,60}") {
            prop_assert!(parse_images(&table).len().max(parse_content(&table).len()) <= table.lines().count());
        }
    }
}
