//! Finds the value of a field, variable, header or flag whose name says that it is a credential.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::REDACTED;
use super::value::{Form, LINE_BREAK, QUOTE, SEPARATOR, SPACE, Value, after_quote, bare_length, line_end, value_at};
use crate::util::text::pattern;

/// Matches the end of a credential's name.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i-u)(?:",
        // Names that always mean a credential.
        r"(?<certain>(?:password|passwd|passphrase|_pass|_pwd|[a-z0-9]_(?:token|secret|credentials?)|client-?secret|",
        r"(?:api|access|account|license|secret|encryption|shared|ssh[_-]private)[_-]?key)",
        r"(?:[_-]?(?:b64|base64|data|(?:file[_-]?)?contents?))?|key[_-]?file[_-]?contents?|",
        r"_b64|_base64|key-data|(?:secret|token)[_-]?(?:value|string)|(?-i:[a-z]P(?:ass|wd)))|",
        // These go on after the word, unless with one of `ABOUT_A_CREDENTIAL`.
        r"(?<extended>(?:password|secret[_-]key)(?<suffix>[a-z0-9_]{1,24}))|",
        // Names that can also end a clause of an error message, as in "failed to fetch token: unexpected status".
        r#"(?<ambiguous>token|secret|credentials?|signature|cookie|session[_-]?(?:id|key)|"auth|(?:certificate|private)[_-]?key)|"#,
        // Names that mean a credential only if they are assigned to. Go prints `PASS: TestA`.
        r"(?<assigned>\b(?:pass|pwd|tokens))|",
        // Names that mean a credential only in a URL's query.
        r"(?<parameter>[?&](?:sig|key)))\b",
    ))
});
/// Matches the suffix of a name whose value only describes a credential, or says where it is.
static ABOUT_A_CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)file|path|dir|name|ref|key|secret|env|url|auth|policy|length|less|required|enabled|selector|expir")
});
/// Matches from the end of a name to the end of its separator.
static AFTER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let gap = format!("(?:{SPACE}|{LINE_BREAK})*");
    // A container's `env` entry has the name and the value in two fields, and a list of arguments has them in two items.
    let pair = format!(r"(?:,|{SPACE}|{LINE_BREAK})+{QUOTE}?[Vv]alue{QUOTE}?{SPACE}*{SEPARATOR}");
    let declared_type = format!(r"{SPACE}+(?:string|\[\]byte){SPACE}*=");
    pattern(&format!(
        r"^(?<quote>{QUOTE})?\]?(?: \(\w+\))?(?:(?<pair>{pair})|{declared_type}|{gap}(?<separator>{SEPARATOR})|(?<argument>,?{gap}-{SPACE}+|,|{SPACE}*\\{LINE_BREAK}|{SPACE}))"
    ))
});
/// Matches from the end of a value to the start of the one that replaces it.
static CHANGES_TO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"^(?:{QUOTE}?{SPACE}+(?:[-=](?:>|&gt;|\\+u003e)|→){SPACE}+|{QUOTE} to (?<quote>{QUOTE}))"))
});
/// Matches the name of a Secret that has its namespace, or a word for what it holds. Programs log such names, and a diagnosis needs them.
static OBJECT_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[a-z0-9-]*[g-z][a-z]{2}[a-z0-9-]*/[a-z0-9.-]+$|^[a-z0-9.-]+-(?:ca|certs?|tls|etcd|sa|proxy|kubeconfig|config|credentials|secret)$",
    )
});
/// Matches the codes that clouds and OAuth put before an error's text, such as `AADSTS7000215` and `invalid_grant`.
static ERROR_CODE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[A-Z]{3,8}\d{3,8}|[a-z]+(?:_[a-z]+)+|(?:[A-Z][a-z]+){2,6})$"));
/// Matches the errors that consist of one word.
static WHOLE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(?:EOF|invalid_[a-z]+|unauthorized|unauthenticated|forbidden|denied|expired|invalid|empty|missing|timeout|notfound|unknown|[45]\d\d)\.?$",
    )
});
/// Matches how the next clause of a Go error can begin: with a word, a status code or a path, or with the name of a protocol's package.
static START_OF_A_CLAUSE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:[A-Za-z][a-z'-]{0,14}\.?|[A-Z]{2,7}|(?:[A-Z][a-z]{2,}){2,4}|[45][0-9]{2}|x509|oauth2|http2|/[a-z0-9./_-]+|https?://\S+)$",
    )
});

/// After a name that always means a credential, only a word as short as "is" or "not" is taken for part of a sentence.
const SHORTEST_PASSWORD: usize = 4;
/// A word after a name such as `token` and a mere space is its value only if it is this long.
const SHORTEST_ARGUMENT: usize = 16;
/// The length of the longest `namespace/name`.
const LONGEST_OBJECT_NAME: usize = 63 + 1 + 253;
/// How much of the text before a name is looked at.
const LOOK_BACK: usize = 400;

pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    let mut searched = 0;
    while let Some(name) = NAME.captures_at(text, searched) {
        searched = name.get_match().end();
        if let Some(value) = AFTER_NAME.captures(&text[searched..]).and_then(|after| credential(text, &name, &after)) {
            let replacement = new_value(text, value.end);
            searched = replacement.as_ref().unwrap_or(&value).end;
            found.extend([value].into_iter().chain(replacement));
        }
    }
}

/// A diff, as of Terraform or kubectl, has the new value after the old one.
fn new_value(text: &str, end_of_old: usize) -> Option<Range<usize>> {
    let arrow = CHANGES_TO.captures(&text[end_of_old..])?;
    let start = end_of_old + arrow.name("quote").map_or(arrow.get_match().end(), |quote| quote.start());
    Some(value_at(text, start, false).range)
        .filter(|new| !text[start..new.end].contains(REDACTED.trim_end_matches(']')))
}

/// A name in its line.
struct Key<'a> {
    /// The whole word that ends with the name, such as `--client-secret`.
    word: &'a str,
    /// The line up to that word.
    before: &'a str,
}

impl<'a> Key<'a> {
    fn ending_at(text: &'a str, end: usize) -> Self {
        let line = text[text.floor_char_boundary(end.saturating_sub(LOOK_BACK))..end].rsplit('\n').next();
        let line = line.unwrap_or_default();
        let before = line.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_.".contains(c));
        Self { word: &line[before.len()..], before }
    }

    /// Whether the name is the last word of a clause such as "failed to fetch token", and not a key.
    fn ends_a_clause(&self) -> bool {
        // The word may be a Go type, as in "failed to list *v1.Secret".
        let after_a_word = self
            .before
            .trim_end_matches('*')
            .strip_suffix(' ')
            .is_some_and(|before| before.ends_with(char::is_alphanumeric));
        after_a_word || self.before.ends_with(": ")
    }

    /// Whether the quote that the rest of the line starts with ends a string that the name is in, as in `echo 'Password: '`.
    fn is_closed_by(&self, rest: &str) -> bool {
        let mut characters = rest.trim_start_matches([' ', '\\']).chars();
        let is_open = |quote: char| "\"'".contains(quote) && self.before.matches(quote).count() % 2 == 1;
        characters.next().is_some_and(is_open)
            && characters.next().is_none_or(|c| c.is_whitespace() || ",;)}".contains(c))
    }
}

/// The value that follows a name and its separator, unless that is clearly not a credential.
fn credential(text: &str, name: &Captures<'_>, after: &Captures<'_>) -> Option<Range<usize>> {
    let key = Key::ending_at(text, name.get_match().end());
    let start = name.get_match().end() + after.get_match().end();
    let mut value = value_at(text, start, key.before.ends_with(['?', '&']));
    // A quote that ends a string is never followed by a letter, so this one is part of the value.
    while value.form == Form::Bare
        && let Some(rest) =
            text[value.range.end..].strip_prefix('"').filter(|rest| rest.starts_with(char::is_alphanumeric))
    {
        value.range.end += 1 + bare_length(rest, false);
    }
    let content = &text[value.range.clone()];
    let is_quoted_key = after.name("quote").is_some();
    if name
        .name("suffix")
        .is_some_and(|suffix| ABOUT_A_CREDENTIAL.is_match(suffix.as_str()) || after.name("argument").is_some())
    {
        return None;
    }
    let is_certain = name.name("certain").or(name.name("extended")).is_some();
    let is_flag = key.word.starts_with("--");

    let is_hidden =
        REDACTED.contains(content) && text[start..].contains(REDACTED) && content.len() >= REDACTED.len() - 2;
    let is_empty = matches!(content.trim(), "" | "true" | "false" | "nil" | "null" | "<nil>");
    // A map or an object has keys of its own, which say whether their values are credentials.
    let is_structure = value.form == Form::Bare
        && (content.starts_with(['{', '&']) && content.contains('{') || content.starts_with("map["))
        && !(text[value.range.end..].starts_with('}') && content.len() > 1 && !content.contains([':', '=']));
    let is_assigned = after.name("separator").is_some_and(|it| {
        it.as_str() == "="
            || is_quoted_key
            || (key.word != "PASS" && content.contains(char::is_numeric) && content.contains(char::is_uppercase))
    });
    // `PWD` is also the shell's working directory.
    if name.name("assigned").is_some() && (!is_assigned || content.starts_with('/') || content.parse::<u8>().is_ok()) {
        return None;
    }
    if is_hidden || is_empty || is_structure || (!is_quoted_key && key.is_closed_by(&text[start..])) {
        return None;
    }
    if value.is_on_a_later_line && !is_quoted_key && !value.is_typed && !fills_its_line(text, &value) {
        return None;
    }
    if after.name("argument").is_some() {
        let has = |class: fn(&u8) -> bool| content.as_bytes().iter().any(class);
        let is_no_word = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
        // The names of objects have no capitals.
        let looks_generated = content.len() >= SHORTEST_ARGUMENT
            && has(u8::is_ascii_uppercase)
            && has(u8::is_ascii_lowercase)
            && !content.contains(['=', '"', '/', '.']);
        let is_argument = if is_flag {
            !content.starts_with('-') && !["is", "must", "was", "flag"].contains(&content)
        } else {
            is_no_word && (is_certain || looks_generated)
        };
        return is_argument.then_some(value.range);
    }

    let after_a_colon = after.name("separator").is_some_and(|separator| separator.as_str() == ":");
    let is_spaced = value.range.start > start;
    let may_be_prose = after_a_colon && is_spaced && value.form == Form::Bare && !value.is_typed && !is_quoted_key;
    let rest = &text[value.range.end..];
    let rest_of_line = rest[..line_end(rest)].trim_end();
    let goes_on = rest_of_line.starts_with([' ', ':']);
    let is_sentence = rest_of_line
        .split(' ')
        .skip(1)
        .take(2)
        .filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase()) && !word.contains(['=', ':']))
        .count()
        == 2;
    let is_error_code = rest_of_line.starts_with(": ") && ERROR_CODE.is_match(content);
    let starts_a_clause = is_error_code
        || (goes_on
            && START_OF_A_CLAUSE.is_match(content)
            && (!is_certain || is_sentence || content.len() < SHORTEST_PASSWORD));
    let is_ordinary = starts_a_clause || WHOLE_ERROR.is_match(content);
    let names_a_secret = key.word.to_ascii_lowercase().ends_with("secret")
        && !(is_certain || is_flag)
        && content.len() <= LONGEST_OBJECT_NAME
        && (OBJECT_NAME.is_match(content)
            || (key.word == "Secret" && !content.contains(char::is_uppercase) && content.contains('-')));
    if (may_be_prose && is_ordinary && key.ends_a_clause()) || names_a_secret {
        return None;
    }
    // In YAML, a value needs no quotes to have spaces.
    let is_yaml_key = may_be_prose && is_certain && key.before.trim_start_matches([' ', '\t', '-']).is_empty();
    let more_words = rest_of_line
        .split(" #")
        .next()
        .filter(|more| is_yaml_key && more.starts_with(' ') && !more.contains([':', '=']));
    Some(value.range.start..value.range.end + more_words.map_or(0, str::len))
}

/// A name at the end of a line may have no value, or be a prompt. The next line is its value only if it holds nothing else.
fn fills_its_line(text: &str, value: &Value) -> bool {
    let rest = &text[value.range.end..];
    let rest = if value.form == Form::Bare { rest } else { after_quote(rest) };
    let after = &rest[..line_end(rest)];
    let is_another_key = value.form == Form::Bare
        && (after.starts_with(':') || text[value.range.clone()].trim_end_matches('=').contains('='));
    !is_another_key && !after.trim_end().contains(' ')
}
