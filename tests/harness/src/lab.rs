//! Runs a test again in namespaces of its own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use crate::{OLDEST_PROGRAMS, Run, repository};

const LOGS_VARIABLE: &str = "DEFLAKE_LAB_LOGS";
/// The variables that a lab inherits, besides deflake's own.
const RUNTIME_SETTINGS: [&str; 3] = ["RUST_BACKTRACE", "GOGC", "GOMAXPROCS"];

/// Runs the calling test again inside a lab of its own, and there runs `test`.
pub fn in_lab(test: impl FnOnce()) {
    in_lab_with(&[], test);
}

/// As `in_lab`, with more groups of programs. Those of tests/e2e/install.sh have the prefix `e2e/`.
pub fn in_lab_with(programs: &[&str], test: impl FnOnce()) {
    if let Some(labs) = Labs::prepare(&[&["lab"], programs].concat(), test) {
        labs.expect_success(labs.run(&labs.output));
    }
}

/// As `in_lab_with`, but with the user's own Docker and network.
pub fn outside_lab(programs: &[&str], test: impl FnOnce()) {
    if let Some(labs) = Labs::prepare(programs, test) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("PATH", format!("{}:{}/bin", env::var("PATH").unwrap(), labs.cache));
        labs.expect_success(labs.run_through(command, &labs.output));
    }
}

/// Where this lab's logs go.
pub fn logs() -> PathBuf {
    env::var(LOGS_VARIABLE).unwrap().into()
}

/// Starts the calling test again, in any number of labs.
pub struct Labs {
    test: String,
    has_oldest_programs: bool,
    /// The path of the programs' cache.
    pub cache: String,
    /// An empty folder that belongs to this test.
    pub output: PathBuf,
}

impl Labs {
    /// Inside a lab, runs `test` and returns `None`. Outside, installs the programs.
    pub fn prepare(programs: &[&str], test: impl FnOnce()) -> Option<Self> {
        if env::var(LOGS_VARIABLE).is_ok() {
            test();
            fs::write(logs().join("passed"), "").unwrap();
            return None;
        }
        let test = thread::current().name().unwrap().to_owned();
        let parent = env::var("DEFLAKE_LAB_OUTPUT").unwrap_or("target/lab".into());
        let output = repository(&parent).join(test.replace("::", "."));
        let _ = fs::remove_dir_all(&output);
        fs::create_dir_all(&output).unwrap();
        Some(Self { test, has_oldest_programs: programs.contains(&OLDEST_PROGRAMS), cache: install(programs), output })
    }

    /// Runs one lab, with its logs in this folder, and returns whether the test passed there.
    pub fn run(&self, logs: &Path) -> bool {
        let cache = &self.cache;
        let oldest = if self.has_oldest_programs { format!("{cache}/conda/oldest/bin:") } else { String::new() };
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "TERM"])
            .args([repository("tests/lab/enter.sh"), env::current_exe().unwrap()])
            // Nothing of the user's, such as KUBECONFIG, DOCKER_HOST or a proxy, may point a lab program outside.
            .env_clear()
            .envs(
                env::vars()
                    .filter(|(name, _)| name.starts_with("DEFLAKE_") || RUNTIME_SETTINGS.contains(&name.as_str())),
            )
            .env("PATH", format!("{oldest}{cache}/bin:/usr/sbin:/usr/bin:/sbin:/bin"));
        self.run_through(command, logs)
    }

    /// `launcher` starts this test binary.
    fn run_through(&self, mut launcher: Command, logs: &Path) -> bool {
        let (output, input) = std::io::pipe().unwrap();
        let mut lab = launcher
            .args(["--exact", &self.test, "--nocapture", "--quiet"])
            .env("DEFLAKE_LAB_CACHE", &self.cache)
            .env(LOGS_VARIABLE, logs)
            .stdin(Stdio::null())
            .stdout(input.try_clone().unwrap())
            .stderr(input)
            .spawn()
            .unwrap();
        // It holds the pipe open, so that the output would never end.
        drop(launcher);
        for line in BufReader::new(output).lines().map_while(Result::ok) {
            if !(line == "running 1 test"
                || line == "."
                || line.starts_with("test result:")
                || line.contains("has been running for over"))
            {
                println!("{line}");
            }
        }
        lab.wait().unwrap().success() && logs.join("passed").exists()
    }

    fn expect_success(&self, passed: bool) {
        assert!(passed, "failed in the lab; the programs' logs are in {}", self.output.display());
    }
}

/// Returns the path of the cache.
fn install(programs: &[&str]) -> String {
    let lab_groups = programs.iter().filter(|group| !group.starts_with("e2e/"));
    let cache = Command::new(repository("tests/lab/install.sh")).args(lab_groups).succeed();
    let e2e_groups: Vec<_> = programs.iter().filter_map(|group| group.strip_prefix("e2e/")).collect();
    if !e2e_groups.is_empty() {
        Command::new(repository("tests/e2e/install.sh")).args(e2e_groups).succeed();
    }
    cache
}
