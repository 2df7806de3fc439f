//! Finds the value that follows a key, in the syntax of JSON, YAML, INI files, shells, klog, Go's and Gomega's dumps, and Python.
//!
//! Any of those may be quoted inside another, so a quote or a line break is recognised however it has been escaped.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::pattern;

/// A quote, as it is or escaped for a string, JSON, XML or a URL.
pub(super) const QUOTE: &str = r#"(?:\\*["'`]|\\+(?:u00|x)2[27]|&(?:quot|apos|#3[49]|#x2[27]);|%2[27])"#;
pub(super) const LINE_BREAK: &str = r"(?:\r?\n|(?:\\+r)?\\+n|&#(?:xA|10);|%0[Aa])";
pub(super) const SPACE: &str = r"(?:[ \t\u{a0}]|\\+t|&#x?9;|%20)";
/// What stands between a key and its value.
pub(super) const SEPARATOR: &str = r"(?::=|=>|=\\+u003e|[?+]?=|:|%3[ADad]|\\+u003[ad])";

/// A quoted value may go on over this many indented lines.
const MAX_QUOTED_LINES: usize = 20;
/// A quote that is not closed within this many bytes is taken to be unclosed.
const MAX_VALUE: usize = 64 << 10;

fn at_start(source: &str) -> Regex {
    pattern(&format!("^(?:{source})"))
}

static OPENING_QUOTE: LazyLock<Regex> = LazyLock::new(|| at_start(QUOTE));
static NEXT_LINE: LazyLock<Regex> = LazyLock::new(|| at_start(&format!("{LINE_BREAK}({SPACE}*)")));
static BLANKS: LazyLock<Regex> = LazyLock::new(|| at_start(&format!("{SPACE}*(?<break>{LINE_BREAK}{SPACE}*){{0,3}}")));
/// The end of a line, which is also that of a string in which the line is quoted.
static LINE_END: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r#"{LINE_BREAK}|(?:\\*")+(?:[\s,}}]|$)|$"#)));
/// The header of a YAML block scalar, or of a klog value of several lines. A report may have turned the line break into a space.
static BLOCK_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    at_start(&format!(r"(?:(?:[|>]|\\+u003e)[0-9+-]{{0,2}}|<|\\+u003c){SPACE}*{LINE_BREAK}{SPACE}+|(?:[|>][+-]?|<) +"))
});
/// What a program prints of a value's type or address before the value.
static TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let go_type = r"(?:\[\]|\*|map\[\w+\])*(?:string|byte|uint8|any|interface ?\{\})";
    let forms = [
        // Gomega: `<[]uint8 | len:9, cap:9>: `.
        format!(r"(?:<|&lt;|\\+u003c)(?:{go_type}|\*?\w+\.\w+)(?: \| [\w:, ]+)?(?:>|&gt;|\\+u003e):?"),
        // spew and `%#v`: `(*string)(0xc000123456)((len=9) `.
        format!(r"\((?:{go_type}|0x[0-9a-f]+|len=\d+(?: cap=\d+)?)\)|\((?<length>\(len=)|\((?<argument>{QUOTE})"),
        // A conversion or a call, such as `[]uint8(` or `ptr.To(`, and the type of a map or a slice.
        format!(r"{go_type}\(|{go_type}(?<brace>\{{)|(?:\w+\.[A-Z]\w*|Some|SecretStr)\("),
        // A YAML tag, and the type in a declaration such as `password: str = `.
        format!(r"!!\w+|(?:str|bytes|[sS]tring){SPACE}*="),
        // A pointer, Python's bytes, and go-cmp's stringer.
        format!(r"(?:[&*$]|[bBrRsu])(?<quoted>{QUOTE})"),
    ];
    at_start(&forms.join("|"))
});

/// How a value is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    /// In quotes or brackets, or as a block of lines.
    Enclosed,
    /// One word, with nothing around it.
    Bare,
}

#[derive(Debug)]
pub(super) struct Value {
    pub range: Range<usize>,
    pub form: Form,
    /// The type that was printed before it shows that it is data, and not a word of a sentence.
    pub is_typed: bool,
    pub is_on_a_later_line: bool,
}

/// The offset after any spaces, line breaks and types at `start`; whether there was a type; and whether there was a line break.
pub(super) fn skip_to_value(text: &str, mut start: usize) -> (usize, bool, bool) {
    let (mut is_typed, mut is_on_a_later_line) = (false, false);
    loop {
        if let Some(blanks) = BLANKS.captures(&text[start..]) {
            is_on_a_later_line |= blanks.name("break").is_some();
            start += blanks.get_match().end();
        }
        let Some(found) = TYPE.captures(&text[start..]) else { return (start, is_typed, is_on_a_later_line) };
        let not_of_the_type = ["quoted", "brace", "length", "argument"].into_iter().find_map(|name| found.name(name));
        start += not_of_the_type.map_or(found.get_match().end(), |opener| opener.start());
        is_typed = true;
    }
}

/// The value whose separator ends at `start`. A URL's query ends a bare value at `&`.
pub(super) fn value_at(text: &str, start: usize, is_in_query: bool) -> Value {
    let (start, is_typed, is_on_a_later_line) = skip_to_value(text, start);
    let rest = &text[start..text.floor_char_boundary(start + MAX_VALUE)];
    let enclosed = quoted(rest).or_else(|| bracketed(rest)).or_else(|| block(rest));
    let form = if enclosed.is_some() { Form::Enclosed } else { Form::Bare };
    let range = enclosed.unwrap_or_else(|| 0..bare_length(rest, is_in_query));
    Value { range: start + range.start..start + range.end, form, is_typed, is_on_a_later_line }
}

/// The text without the quote that it starts with, if it does.
pub(super) fn after_quote(text: &str) -> &str {
    OPENING_QUOTE.find(text).map_or(text, |quote| &text[quote.end()..])
}

/// The offset at which the line that the text starts with ends.
pub(super) fn line_end(text: &str) -> usize {
    LINE_END.find(text).map_or(text.len(), |end| end.start())
}

/// The indentation of the next line, and the offset of its text, if the text starts with a line break.
pub(super) fn next_line(text: &str) -> Option<(usize, usize)> {
    let found = NEXT_LINE.captures(text)?;
    Some((found[1].len(), found.get_match().end()))
}

/// The inside of the quotes that the text starts with. If they are not closed, the value was cut off, and ends with its line.
pub(super) fn quoted(text: &str) -> Option<Range<usize>> {
    let opener = OPENING_QUOTE.find(text)?.as_str();
    // Python and TOML triple the quotes of a string of several lines.
    let is_tripled = text.starts_with(&opener.repeat(3));
    let start = if is_tripled { 3 * opener.len() } else { opener.len() };
    let inside = &text[start..];
    let first_line = inside.find(['\r', '\n']).unwrap_or(inside.len());
    let continues = |line: &&str| first_line > 0 && line.starts_with([' ', '\t']) || is_tripled;
    let further_lines = inside.split_inclusive('\n').skip(1).take(MAX_QUOTED_LINES).take_while(continues);
    let extent = inside.split_inclusive('\n').take(1).chain(further_lines).map(str::len).sum();
    Some(start..start + closing_quote(&inside[..extent], opener).unwrap_or(first_line))
}

fn closing_quote(inside: &str, opener: &str) -> Option<usize> {
    // A message gains backslashes before each quote whenever it is quoted inside another: none at first, then one, three, seven.
    let quote = opener.trim_start_matches('\\');
    let escapes = opener.len() - quote.len();
    // The same quoting has turned each backslash of the value itself into this many: two, four, eight.
    let per_backslash = if quote.len() == 1 { 2 * (escapes + 1) } else { 2 * escapes.max(1) };
    let is_closing = |at: &usize| {
        let backslashes = at - inside[..*at].trim_end_matches('\\').len();
        // YAML and SQL write a single quote within single quotes twice.
        let is_doubled = opener == "'" && (inside[at + 1..].starts_with('\'') || inside[..*at].ends_with('\''));
        backslashes % per_backslash == escapes && !(is_doubled && *at > 0)
    };
    inside.match_indices(quote).map(|(at, _)| at).find(is_closing).map(|at| at - escapes)
}

/// Go prints a header's values, and bytes, in square brackets, and bytes in its own syntax in braces.
fn bracketed(text: &str) -> Option<Range<usize>> {
    let closer = match text.as_bytes() {
        [b'[', ..] => ']',
        [b'{', b'0'..=b'9', ..] => '}',
        _ => return None,
    };
    Some(1..text.find([closer, '\r', '\n']).unwrap_or(text.len()))
}

/// The lines of the block that the text starts with: those that are indented at least as far as the first.
fn block(text: &str) -> Option<Range<usize>> {
    let header = BLOCK_HEADER.find(text)?;
    let is_klog = header.as_str().contains('<') || header.as_str().contains("u003c");
    let first_indent = (0..header.end()).find_map(|at| next_line(text.get(at..)?));
    let Some((indent, _)) = first_indent else {
        let end = if is_klog { text.find(" >")? } else { header.end() + line_end(&text[header.end()..]) };
        return Some(header.end()..end.max(header.end()));
    };
    let is_escaped = !header.as_str().contains('\n');
    let mut end = header.end();
    loop {
        let line = &text[end..];
        end += if is_escaped { line_end(line) } else { line.find(['\r', '\n']).unwrap_or(line.len()) };
        match next_line(&text[end..]) {
            // klog indents the value with a tab, and the `>` that ends it with a space.
            Some((next, start)) if next >= indent && !(is_klog && next == 1 && text[..end + start].ends_with(' ')) => {
                end += start;
            }
            _ => return Some(header.end()..end),
        }
    }
}

/// The length of the unquoted value that the text starts with.
pub(super) fn bare_length(text: &str, is_in_query: bool) -> usize {
    static END: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r#"\s|\\*"|&(?:quot|#34);|%22|{LINE_BREAK}|,ValueFrom:"#)));
    // In a shell, a backslash makes a space part of the word.
    let end = END.find_iter(text).find(|end| !(end.as_str() == " " && text[..end.start()].ends_with('\\')));
    let word = &text[..end.map_or(text.len(), |end| end.start())];
    let word = if is_in_query { word.split('&').next().unwrap_or_default() } else { word };
    // A cookie's value is a name and a quoted value.
    if word.ends_with('=')
        && let Some(inside) = quoted(&text[word.len()..])
        && let cookie = &text[word.len()..][inside.clone()]
        && cookie.starts_with(char::is_alphanumeric)
        && !cookie.contains(' ')
    {
        return text.floor_char_boundary(word.len() + inside.end + inside.start);
    }
    word.trim_end_matches(['\\', ',', ';', ':', ')', ']', '}', '\'']).len()
}
