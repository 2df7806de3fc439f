//! `make test-pages`: the HTML report and the triage page in real Chromium. The screenshots stay among each test's logs.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::runs::{Spec, junit, put};
use harness::*;

const WIDTHS: [u32; 2] = [1280, 390];
const HOSTILE: &str =
    "</style></select><script>alert(1)</script><img src=x onerror=alert(2)>\"' onfocus=alert(3) \u{202e}\u{1b}[2J";

fn page(name: &str, command: &str, inputs: &[PathBuf]) -> PathBuf {
    let path = logs().join(format!("{name}.html"));
    std::fs::write(&path, Command::new(&*DEFLAKE).args([command, "-o", "html"]).args(inputs).succeed()).unwrap();
    path
}

/// Fifty specs, of which every fifth fails. Names, steps, failures and logs all have markup and a very long word.
fn hostile_run(folder: &Path) {
    let text = format!("{} {}", HOSTILE.replace('\u{1b}', ""), "W".repeat(150));
    let at = |minute: usize| format!("03/04/26 05:{minute:02}:00.000");
    let spec = |number: usize| {
        let cluster = format!("spec-c{number}x");
        let line = |minute| format!("E0304 05:{minute:02}:00.000000 1 a.go:1] failed: {HOSTILE} {text}\n");
        put(
            folder,
            &format!("clusters/{cluster}/machines/m/kubelet.log"),
            (number..=number + 9).map(line).collect::<String>(),
        );
        Spec {
            name: format!("Spec {number} {text}"),
            namespace: text.clone(),
            cluster,
            start: at(number),
            failure: number.is_multiple_of(5).then(|| (at(number + 5), at(number + 9), format!("Timed out: {text}"))),
        }
    };
    put(folder, "junit.xml", junit(&(0..50).map(spec).collect::<Vec<_>>()));
}

/// A recorded run, with its recording if it has one.
fn real_run(name: &str) -> PathBuf {
    let folder = scratch(&format!("{name}/artifacts"));
    let unpack = |archive: PathBuf, to: &Path| Command::new("tar").arg("-xJf").arg(archive).arg("-C").arg(to).succeed();
    unpack(repository(&format!("tests/runs/{name}.tar.xz")), folder.parent().unwrap());
    let recording = repository(&format!("tests/recordings/{name}.tar.xz"));
    if recording.exists() {
        unpack(recording, &folder.join("deflake"));
    }
    folder
}

fn expect_inert_and_no_wider_than_the_window(browser: &mut Browser) {
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img, [onfocus], [onerror]').length"), 0);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    let requests = browser.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent").count();
    assert_eq!(requests, 1, "only the page itself is loaded");
}

fn visible(browser: &mut Browser, selector: &str) -> u64 {
    browser
        .evaluate(&format!("[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility()).length"))
        .as_u64()
        .unwrap()
}

/// Chooses the first failure and opens the first excerpt, with the keyboard alone.
fn narrow_and_open_an_excerpt(browser: &mut Browser) {
    let first_bar = "[...document.querySelectorAll('.bars .failing')].find(it => it.checkVisibility()).offsetWidth";
    let (lanes, bar_width) = (visible(browser, ".chart details"), browser.evaluate(first_bar).as_u64());
    browser.press("Tab");
    assert_eq!(browser.evaluate("document.activeElement.tagName"), "SELECT");
    browser.press("ArrowDown");
    assert!(visible(browser, ".chart details") < lanes && browser.evaluate(first_bar).as_u64() > bar_width);
    assert_eq!((visible(browser, "main section"), visible(browser, ".axis"), visible(browser, ".cited")), (1, 1, 0));

    for key in ["Tab", "Enter", "Tab"] {
        browser.press(key);
    }
    if browser.evaluate("document.activeElement.className") == "scroll" {
        browser.press("Tab");
    }
    browser.press("Enter");
    assert_eq!(visible(browser, ".cited"), 1);
}

#[test]
fn the_report_keeps_hostile_text_as_text_and_works_by_keyboard() {
    in_lab(|| {
        hostile_run(&scratch("hostile"));
        let pages = [("hostile", scratch("hostile")), ("real", real_run("faults-workload"))];
        let mut browser = Browser::start();
        for (name, page) in pages.map(|(name, run)| (name, page(name, "diagnose", &[run]))) {
            for width in WIDTHS {
                figure(&format!("loading the {name} report"), format!("{:.2?}", timed(|| browser.open(&page, width))));
                browser.screenshot(&format!("{name}-{width}"), 1400);
                narrow_and_open_an_excerpt(&mut browser);
                expect_inert_and_no_wider_than_the_window(&mut browser);
                assert_eq!(
                    browser.evaluate("document.querySelector('.cited').textContent.includes('<script>alert(1)')"),
                    name == "hostile"
                );
                browser.screenshot(&format!("{name}-{width}-narrowed"), 1400);
            }
        }
    });
}

#[test]
fn the_triage_grid_keeps_hostile_text_as_text_and_leads_to_each_group() {
    in_lab(|| {
        let hostile = ["<img src=x onerror=alert(4)>", "2"].map(|name| scratch(&format!("runs/{name}")));
        for folder in &hostile {
            hostile_run(folder);
        }
        let real = ["faults-management", "green-self-hosted", "red-image-gc", "red-late-ca-injection"].map(real_run);
        let mut browser = Browser::start();
        for (name, page) in [("hostile", page("hostile", "triage", &hostile)), ("real", page("real", "triage", &real))]
        {
            for width in WIDTHS {
                browser.open(&page, width);
                browser.screenshot(&format!("{name}-{width}"), 1400);
                for key in ["Tab", "Tab", "Enter"] {
                    browser.press(key);
                }
                wait_until("the link to lead to its group", || {
                    browser.evaluate("document.querySelector('section:target') != null") == true
                });
                expect_inert_and_no_wider_than_the_window(&mut browser);
            }
        }
    });
}
