//! `make e2e-blind`: draws faults, runs each suite with them under `deflake run`, and scores deflake's answers.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cluster_api;
mod green;
mod operator;
mod stop_early;

use std::path::Path;
use std::sync::Mutex;

use harness::blind::*;
use harness::runs::to_lines;
use harness::*;

/// A repair would take the fault away before its spec could fail. The specs time out after a minute or two, where upstream's wait five
/// to ten, so a stall must be reported sooner too.
const DEFLAKE_FLAGS: &str = "--mode observe --stall-after 30s";
/// A lab of the operator's suites mostly waits for a timeout.
const OPERATOR_LABS_AT_ONCE: usize = 4;
/// How the faults are shared out among the suites.
const SHARES: [TestSuite; 5] =
    [TestSuite::ClusterApi, TestSuite::Kubebuilder, TestSuite::ClusterApi, TestSuite::Chainsaw, TestSuite::ClusterApi];

fn number<T: std::str::FromStr>(name: &str) -> T {
    let value = e2e_setting(name, "");
    value.parse().unwrap_or_else(|_| panic!("{name} is {value:?}, but must be a whole number"))
}

/// The suite of each fault.
fn shares(seed: u64) -> Vec<TestSuite> {
    let wanted = e2e_setting("SUITE", "");
    let is_wanted = |suite: &TestSuite| match wanted.as_str() {
        "" => *suite != TestSuite::Chainsaw || seed >= FIRST_FINAL_SEED,
        name => name == name_of(suite),
    };
    let shares: Vec<_> = SHARES.into_iter().filter(is_wanted).cycle().take(number("COUNT")).collect();
    assert!(!shares.is_empty(), "COUNT must be above 0, and SUITE empty, cluster-api, kubebuilder or chainsaw");
    shares
}

fn programs(suite: TestSuite) -> Vec<&'static str> {
    match suite {
        TestSuite::ClusterApi => [&SUITE_PROGRAMS[..], &["e2e/upgrade"]].concat(),
        TestSuite::Kubebuilder => vec!["e2e/docker", "e2e/operator"],
        TestSuite::Chainsaw => vec!["e2e/docker", "e2e/operator", "e2e/chainsaw"],
    }
}

/// Runs inside a lab.
fn run_suite() {
    let lab = LabFolder(logs());
    let mutations = lab.mutations();
    let manifests = Manifests::load(mutations[0].suite, &cache(""));
    match mutations[0].suite {
        TestSuite::ClusterApi => cluster_api::run(&mutations, &manifests),
        TestSuite::Kubebuilder => operator::run_kubebuilder(&lab, &mutations[0], &manifests),
        TestSuite::Chainsaw => operator::run_chainsaw(&lab, &mutations, &manifests),
    }
}

/// Draws one suite's faults, and gives each lab a folder with its own.
fn prepare_labs(labs: &Labs, suite: TestSuite, seed: u64, count: usize) -> Vec<LabFolder> {
    let mutations = draw(suite, &Manifests::load(suite, Path::new(&labs.cache)), seed, count);
    for Mutation { id, kind, site, .. } in &mutations {
        let Object { kind: of, name } = &site.object;
        println!("{} {id}: {} in {}, of {of} {name}", name_of(suite), name_of(kind), name_of(site.phase));
    }
    // kubebuilder's suite deploys one operator, and so can meet only one fault.
    let chunks = mutations.chunks(if suite == TestSuite::Kubebuilder { 1 } else { count });
    chunks.map(|own| LabFolder::create(labs.output.join(format!("{}-{}", name_of(suite), own[0].id)), own)).collect()
}

/// Returns the labs that broke down.
fn run_labs<'a>(labs: &Labs, folders: &'a [LabFolder], at_once: usize) -> Vec<&'a Path> {
    let (waiting, broken) = (Mutex::new(folders.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(LabFolder(folder)) = next() {
                    if !labs.run(folder) {
                        broken.lock().unwrap().push(folder.as_path());
                    }
                }
            });
        }
    });
    broken.into_inner().unwrap()
}

/// A poor score does not fail this. A lab that breaks down does.
#[test]
fn blind() {
    assert_eq!(e2e_setting("CAPI", "v1.9"), "v1.9", "the faults are drawn from the manifests of v1.9");
    let seed = number("SEED");
    let shares = shares(seed);
    let count = |suite| shares.iter().filter(|other| **other == suite).count();
    let mut suites = vec![TestSuite::ClusterApi, TestSuite::Chainsaw, TestSuite::Kubebuilder];
    suites.retain(|suite| count(*suite) > 0);
    let programs: Vec<_> = ["lab"].into_iter().chain(suites.iter().copied().flat_map(programs)).collect();
    let Some(labs) = Labs::prepare(&programs, run_suite) else { return };

    let folders: Vec<_> = suites.iter().flat_map(|suite| prepare_labs(&labs, *suite, seed, count(*suite))).collect();
    // Cluster API's specs need the whole machine.
    let (cluster_api, operator) = folders.split_at(count(TestSuite::ClusterApi).min(1));
    let broken = [run_labs(&labs, cluster_api, 1), run_labs(&labs, operator, OPERATOR_LABS_AT_ONCE)].concat();

    let whole = folders.iter().filter(|lab| !broken.contains(&lab.0.as_path()));
    let rows: Vec<_> = whole.flat_map(|lab| score_cases(&lab.cases(), &lab.reports_as_written())).collect();
    std::fs::write(labs.output.join("scores.jsonl"), to_lines(&rows)).unwrap();
    for row in rows.iter().filter(|row| row.outcome == Outcome::NotMet) {
        println!("{} {} did not meet its fault, and is not scored", name_of(row.suite), row.id);
    }
    println!("\n{}\n{}", answer_table(&rows), reason_table("Suite", &rows, |row| row.suite));
    println!("Each fault's score is in {}/scores.jsonl", labs.output.display());
    assert!(broken.is_empty(), "these labs broke down: {broken:?}");
}
