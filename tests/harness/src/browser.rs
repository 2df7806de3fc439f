//! Headless Chromium, driven through its debugging protocol over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{logs, scratch, wait_until};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    /// Every event so far, such as a request or a dialog.
    pub events: Vec<Value>,
}

impl Browser {
    pub fn start() -> Self {
        assert!(Command::new("chromium").arg("--version").output().is_ok(), "Install Debian's chromium package first.");
        // Chromium reads commands from descriptor 3 and answers on 4. Its sandbox refuses to run as root, which the lab needs.
        let script = r#"exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe --user-data-dir="$HOME" 3<&0 4>&1 1>&2"#;
        let mut command = Command::new("sh");
        command.args(["-c", script]).env("HOME", scratch("chromium")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.stderr(std::fs::File::create(logs().join("chromium.log")).unwrap()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: Value::Null, last_id: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", &json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", &json!({"targetId": target, "flatten": true}))["sessionId"].take();
        for domain in ["Page", "Network"] {
            browser.call(&format!("{domain}.enable"), &json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, params: &Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = Vec::new();
            self.replies.read_until(0, &mut message).unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has exited");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            // A dialog would block the page, and so the reply.
            assert_ne!(message["method"], "Page.javascriptDialogOpening", "the page ran a script");
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, page: &Path, width: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            &json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        let url = format!("file://{}?{width}", page.display());
        self.events.clear();
        self.call("Page.navigate", &json!({"url": url}));
        wait_until("the page to load", || {
            self.evaluate(&format!("location.href == {url:?} && document.readyState == 'complete'")) == true
        });
    }

    pub fn reload(&mut self) {
        self.evaluate("window.isStale = true");
        self.events.clear();
        self.call("Page.reload", &json!({}));
        wait_until("the page to load again", || {
            self.evaluate("!window.isStale && document.readyState == 'complete'") == true
        });
    }

    /// The page's own policy forbids scripts, but does not apply to the debugger.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut answer = self.call("Runtime.evaluate", &json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// Presses Tab or Enter.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for event in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                &json!({"type": event, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    /// Saves the page, from where it is scrolled to, among the test's logs.
    pub fn screenshot(&mut self, name: &str, height: u32) {
        let clip = json!({"x": 0, "y": self.evaluate("scrollY"), "width": self.evaluate("innerWidth"), "height": height, "scale": 1});
        let image = self.call("Page.captureScreenshot", &json!({"clip": clip, "captureBeyondViewport": true}));
        std::fs::write(
            logs().join(format!("{name}.png")),
            BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
