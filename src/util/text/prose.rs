//! Formats counts and lists for use in English sentences.

const SHORT_LIST_ITEMS: usize = 3;
const LONG_LIST_ITEMS: usize = 20;

/// A number with its noun: "1 Pod", "2 Pods".
pub(crate) fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "diagnosis") => format!("{number} diagnoses"),
        (_, "pass") => format!("{number} passes"),
        _ => format!("{number} {noun}s"),
    }
}

/// Joins the first few items: "a", "a and b", "a, b, c and 4 more".
pub(crate) fn list<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    list_up_to(SHORT_LIST_ITEMS, items)
}

/// Like `list`, for when every item matters. It cuts only a list that is too long for a message.
pub(crate) fn list_all<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    list_up_to(LONG_LIST_ITEMS, items)
}

fn list_up_to<S: AsRef<str>>(shown: usize, items: impl IntoIterator<Item = S>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    if items.len() > shown {
        let more = items.split_off(shown).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_cut_after_three() {
        assert_eq!(list(["a"]), "a");
        assert_eq!(list(["a", "b", "c"]), "a, b and c");
        assert_eq!(list(["a", "b", "c", "d", "e"]), "a, b, c and 2 more");
    }
}
