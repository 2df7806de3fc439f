//! containerd through Docker: `ctr` and `crictl` in the node's container, which kind's node images include.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{Stream, TryFutureExt, TryStreamExt};
use serde_json::Value;

use super::{Labels, NAMESPACE, Record, Result, Runtime, RuntimeError};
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

    /// Loads an image from the host's Docker, as CAPD does. Returns false if the node has it already.
    pub async fn restore(&self, image: &ImageName) -> Result<bool> {
        if self.records().await?.iter().any(|record| record.name == image.as_str()) {
            return Ok(false);
        }
        let archive = self
            .docker
            .save(image)
            .await
            .map_err(|error| RuntimeError(format!("the host's Docker cannot supply it: {error}")))?;
        self.container.run_with(&ctr(&["images", "import", "-"]), archive, IMPORT_DEADLINE).await?.text()?;
        Ok(true)
    }
}

impl Runtime for Ctr {
    const OWNER: &str = "docker";

    async fn version(&self) -> Result<String> {
        let text = self.run(&["version"]).await?;
        let server = text
            .split_once("Server:")
            .and_then(|(_, server)| server.lines().find_map(|line| line.trim().strip_prefix("Version:")));
        server.map(|version| version.trim().into()).ok_or_else(|| RuntimeError("`ctr version` names no server".into()))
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

    async fn cri_pins(&self) -> Result<Option<BTreeMap<ImageName, bool>>> {
        let output = self
            .container
            .run(&["crictl", "--image-endpoint=unix:///run/containerd/containerd.sock", "images", "-o=json"])
            .await?;
        if NOT_RUNNABLE.contains(&output.status) {
            return Ok(None);
        }
        let list: Value =
            serde_json::from_str(&output.text()?).map_err(|error| RuntimeError(format!("crictl's output: {error}")))?;
        // A crictl from before pins omits the field.
        let pins = list.items("images").iter().map(|image| {
            let pinned = image["pinned"].as_bool()?;
            Some(
                image
                    .texts("repoTags")
                    .chain(image.texts("repoDigests"))
                    .filter_map(move |name| Some((ImageName::parse(name)?, pinned))),
            )
        });
        Ok(pins.collect::<Option<Vec<_>>>().map(|pins| pins.into_iter().flatten().collect()))
    }
}

/// Reads the columns REF, TYPE, DIGEST, SIZE, PLATFORMS and LABELS.
fn parse_images(table: &str) -> Vec<Record> {
    let record = |row: &str| {
        let mut columns = row.split_whitespace();
        let name = columns.next()?;
        let digest = columns.take(2).find(|column| column.starts_with("sha"))?;
        Some(Record { name: name.into(), digest: digest.into(), labels: parse_labels(&row[name.len()..]) })
    };
    table.lines().skip(1).map(str::trim).filter_map(record).collect()
}

/// Reads the columns DIGEST, SIZE, AGE and LABELS.
fn parse_content(table: &str) -> BTreeMap<String, Labels> {
    let rows = table.lines().skip(1).filter_map(|row| row.split_once(char::is_whitespace));
    rows.map(|(digest, rest)| (digest.into(), parse_labels(rest))).collect()
}

/// Labels end the row, and start in the first column that has an `=`. Commas part both the labels and the items of a value.
fn parse_labels(row: &str) -> Labels {
    let start = row.find('=').map_or(row.len(), |equals| row[..equals].rfind([' ', '\t']).map_or(0, |space| space + 1));
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in row[start..].trim_end().split(',') {
        match (part.split_once('='), pairs.last_mut()) {
            (Some((key, value)), _) => pairs.push((key.into(), value.into())),
            (None, Some((_, value))) => value.extend([",", part]),
            (None, None) => {}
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
    fn reads_rows_with_no_labels_and_with_awkward_ones() {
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
