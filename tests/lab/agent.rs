//! The agent against a real containerd.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use harness::*;

const APP: &str = "registry.test/app:dev";

fn start_agent(flags: &str) -> Process {
    let agent = Command::new(&*DEFLAKE).arg("agent").args(flags.split_whitespace()).start("agent");
    wait_until("the agent", || http_get(9811, "/readyz").is_some());
    agent
}

#[track_caller]
fn wait_for_pin(image: &str, expected: &str) {
    wait_until(&format!("{image} to be {expected}"), || {
        let state: Value = serde_json::from_str(&http_get(9811, "/state").unwrap()).unwrap();
        state["report"]["images"][image]["pin"] == expected
    });
}

#[test]
fn it_pins_what_is_side_loaded_and_keeps_it_pinned() {
    in_lab(|| {
        let mut node = Node::containerd_only("node-1");
        node.load(&sleeper_image("registry.test/early:dev", b""));
        let mut agent = start_agent("");
        wait_for_pin("registry.test/early:dev", "Pinned");

        node.load(&sleeper_image(APP, b"first"));
        node.pull(BALLAST_IMAGE);
        wait_for_pin(APP, "Pinned");
        wait_for_pin(BALLAST_IMAGE, "Unwanted");
        assert!(node.record(APP).unwrap().contains("io.cri-containerd.image=managed"), "other labels must stay");

        say("The label is dropped");
        node.ctr(&format!("images label {APP} io.cri-containerd.pinned=")).succeed();
        wait_until("the pin to return", || node.is_labelled_pinned(APP));

        say("The image is replaced");
        node.ctr(&format!("images remove {APP}")).succeed();
        node.load(&sleeper_image(APP, b"second"));
        wait_until("the new image's pin", || node.is_labelled_pinned(APP));

        say("containerd restarts");
        node.restart_containerd();
        node.load(&sleeper_image("registry.test/late:dev", b""));
        wait_for_pin("registry.test/late:dev", "Pinned");
        wait_until("the metrics", || {
            http_get(9811, "/metrics").unwrap().contains(r#"deflake_agent_images{state="pinned"} 3"#)
        });

        assert!(agent.stop(Signal::SIGTERM).success());
        assert!(node.is_labelled_pinned(APP));
    });
}

#[test]
fn it_removes_only_its_own_pins_and_only_when_they_are_no_longer_wanted() {
    in_lab(|| {
        const THEIRS: &str = "registry.test/theirs:dev";
        let node = Node::containerd_only("node-1");
        node.pull(BALLAST_IMAGE);
        node.load(&sleeper_image(APP, b""));
        node.load(&sleeper_image(THEIRS, b""));
        node.ctr(&format!("images label {THEIRS} io.cri-containerd.pinned=pinned")).succeed();

        for (flags, (image, state), pinned) in [
            ("--mode observe", (APP, "Withheld"), [false, false, true]),
            ("--pin registry.test/bal*", (BALLAST_IMAGE, "Pinned"), [true, true, true]),
            ("--mode observe", (BALLAST_IMAGE, "Unwanted"), [true, true, true]),
            ("", (BALLAST_IMAGE, "Unwanted"), [false, true, true]),
            ("--cause ImageGarbageCollected=off", (APP, "Unwanted"), [false, false, true]),
        ] {
            let mut agent = start_agent(flags);
            wait_for_pin(image, state);
            assert_eq!([BALLAST_IMAGE, APP, THEIRS].map(|image| node.is_labelled_pinned(image)), pinned, "{flags}");
            agent.stop(Signal::SIGTERM);
        }
    });
}
