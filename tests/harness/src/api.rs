//! A client of one API server: kubectl, and direct calls, which are far cheaper.

use std::process::Command;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::Run;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    user: Option<String>,
    /// The path of the administrator's kubeconfig.
    pub kubeconfig: String,
}

impl Api {
    pub fn new(kubeconfig: &str) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            config.default_retry = false;
            Self { client: kube::Client::try_from(config).unwrap(), user: None, kubeconfig: kubeconfig.into() }
        })
    }

    /// Acts as a service account, given as `namespace:name`, with every permission.
    pub fn as_account(&self, account: &str) -> Self {
        Self { user: Some(format!("system:serviceaccount:{account}")), ..self.clone() }
    }

    /// `words` are split at spaces.
    pub fn kubectl(&self, words: &str) -> Command {
        self.command("kubectl", words)
    }

    pub fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).args(words.split_whitespace()).current_dir(super::repository(""));
        command
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        self.kubectl("apply --server-side --force-conflicts --validate=false -f -")
            .attempt_with(list.as_bytes())
            .unwrap();
    }

    /// One request. A PATCH is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let mut request = http::Request::builder().method(method).uri(path).header("Content-Type", content_type);
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", user).header("Impersonate-Group", "system:masters");
        }
        let answer = RUNTIME.block_on(async {
            tokio::time::timeout(Duration::from_secs(30), self.client.request_text(request.body(body).unwrap())).await
        });
        answer.map_err(|error| error.to_string())?.map_err(|error| match error {
            kube::Error::Api(status) => format!("{} {}", status.code, status.message),
            other => other.to_string(),
        })
    }

    /// Each object of a collection as it changes from now on.
    pub fn watch(&self, path: &str) -> Receiver<Value> {
        let version = self.get(path).unwrap()["metadata"]["resourceVersion"].clone();
        let request = http::Request::get(format!("{path}?watch=1&resourceVersion={}", super::text(&version)));
        let (client, (sender, changes)) = (self.client.clone(), channel());
        std::thread::spawn(move || {
            RUNTIME.block_on(async {
                let mut lines =
                    std::pin::pin!(client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap().lines());
                while let Some(Ok(line)) = lines.next().await {
                    let _ = sender.send(serde_json::from_str::<Value>(&line).unwrap()["object"].take());
                }
            });
        });
        changes
    }

    pub fn patch(&self, path: &str, change: &Value) -> Result<String, String> {
        self.call("PATCH", path, change)
    }

    pub fn delete(&self, path: &str) -> Result<String, String> {
        self.call("DELETE", path, &Value::Null)
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        serde_json::from_str(&self.call("GET", path, &Value::Null).ok()?).ok()
    }

    /// Whether the API server says that there is no such object.
    pub fn lacks(&self, path: &str) -> bool {
        self.call("GET", path, &Value::Null).is_err_and(|error| error.starts_with("404"))
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let list = super::wait_for(path, || self.get(path));
        list["items"].as_array().unwrap().clone()
    }
}
