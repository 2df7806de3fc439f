use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const DESCRIBED: &str = include_str!("../../../../tests/fuzz/kubectl-describe.txt");

/// Each object with its state, and then each Event.
fn read(text: &str) -> Vec<String> {
    let (source, mut output, mut parsed) = (Arc::default(), PrintedOutput::default(), ParsedArtifacts::default());
    output.read_block(&source, text.as_bytes(), 1);
    output.finish(&source, &mut parsed);
    let objects = parsed.described.iter().map(|(view, _)| {
        let state = view.unready.as_ref().map_or("ready".into(), |unready| unready.condition.to_string());
        let exit = view.extras.crash.as_ref().map(|crash| format!(", exit {:?}", crash.exit_code)).unwrap_or_default();
        format!("{}: {state}{exit}, owners {}", view.object, view.owners.len())
    });
    let events = parsed.error_logs.iter().flat_map(|file| &file.log.errors);
    objects
        .chain(events.map(|event| format!("{} x{}: {}", event.object.as_ref().unwrap(), event.count, event.message)))
        .collect()
}

#[test]
fn descriptions_and_lists_give_objects_and_the_warnings_that_have_not_passed() {
    assert_eq!(
        read(DESCRIBED),
        [
            "Pod shop/till-5f-a: CrashLoopBackOff, exit Some(2), owners 2",
            "Deployment shop/till: 0 of 1 replicas are ready, owners 0",
            "Basket shop/b: Ready is False: NoPlums: the orchard: it is closed, owners 0",
            "Pod shop/till-5f-a x17: Back-off restarting failed container till",
            "ReplicaSet shop/door-6c x1: Error creating: exceeded quota: q",
        ]
    );
}

#[test]
fn a_list_is_in_the_namespace_of_its_own_tests_command() {
    let commands = "=== NAME  a\nkubectl get events -n plums\n=== NAME  b\nkubectl get events -n pears\n";
    let list = "=== NAME  a\nLAST SEEN  TYPE  REASON  OBJECT  MESSAGE\n5s  Warning  Failed  pod/p  no crate\n";
    assert_eq!(read(&format!("{commands}{list}")), ["Pod plums/p x1: no crate"]);
}

#[test]
fn the_suites_log_of_events_gives_its_warnings_with_their_times() {
    let time = |minute| format!("time.Date(2026, time.March, 4, 5, {minute}, 7, 0, time.Local)");
    let event = |type_| {
        let object = r#"InvolvedObject:v1.ObjectReference{Kind:"Machine", Namespace:"ns", Name:"m", UID:"u"}"#;
        let times = format!("FirstTimestamp:{}, LastTimestamp:{}", time(6), time(8));
        format!(
            "\tfull: &v1.Event{{{object}, Reason:\"R\", Message:\"no \\\"plum\\\"\", Source:v1.EventSource{{}}, {times}, Count:2, Type:\"{type_}\"}}\n"
        )
    };
    let [error] = read_suite_events((event("Normal") + &event("Warning")).as_bytes(), 1).try_into().unwrap();
    assert_eq!((&*error.message, error.line, error.count, error.lasted().as_secs()), ("no \"plum\"", 2, 2, 120));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn indentation_line_ends_and_a_ci_systems_times_change_nothing(
        prefix in r"(2026-03-04T05:06:07\.0000000Z )? {0,4}", line_end in r" {0,2}(\r?\n){1,2}",
    ) {
        let lines: Vec<_> = DESCRIBED.lines().map(|line| format!("{prefix}{line}")).collect();
        prop_assert_eq!(read(&lines.join(&line_end)), read(DESCRIBED));
    }

    #[test]
    fn lines_that_are_missing_or_out_of_order_give_no_more_objects(lines in prop::sample::subsequence(DESCRIBED.lines().collect::<Vec<_>>(), 0..40).prop_shuffle()) {
        prop_assert!(read(&lines.join("\n")).len() <= read(DESCRIBED).len() + 1);
    }
}
