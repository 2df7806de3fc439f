//! Recognises the log entries that report an error, in the formats of klog, zap, logrus, JSON loggers, systemd and HAProxy, and splits each
//! into its message and its error.

use std::borrow::Cow;

use memchr::{memchr, memmem};
use serde_json::Value;

use super::message::ends_a_go_program;
use crate::api::ObjectRef;
use crate::facts::Json;

/// An entry's header ends within this many bytes.
const MAX_HEADER: usize = 160;
/// The keys whose value says what went wrong, the best first. When a command fails, CAPD logs its reason under `stderr`, and under
/// `error` only its exit status and its ordinary output.
const ERROR_KEYS: [&str; 4] = ["stderr", "err", "error", "panic"];
/// How zap's console format starts an error, after its time.
const ZAP_LEVELS: [&str; 4] = ["error\t", "dpanic\t", "panic\t", "fatal\t"];
/// How a line with no log level starts if it reports an error, ignoring case.
const PLAIN_ERROR_STARTS: [&str; 7] = ["error", "[error", "fatal", "failed", "panic:", "e: ", "[alert]"];

/// The format of an entry that reports an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Klog,
    /// An info entry of klog's whose message says that something failed. It reports an error only if it has one among its keys.
    KlogInfo,
    /// zap's console format, which kubebuilder's controllers use.
    Zap,
    Logrus,
    Json,
    Plain,
    /// A line of systemd's that may report a service's exit, stop or start.
    Service,
    /// Cluster API's log collector prints `docker inspect` of a container that has exited.
    ExitedContainer,
}

/// Whether the text, without its prefix, goes on with the klog entry before it. klog indents a value of several lines with a tab, and
/// ends it with ` >`.
pub(super) fn is_continuation(text: &[u8]) -> bool {
    text.starts_with(b"\t") || text.starts_with(b" >")
}

fn contains(text: &[u8], part: &str) -> bool {
    memmem::find(text, part.as_bytes()).is_some()
}

/// `None` unless the text, without its prefix, starts an entry that reports an error.
pub(super) fn error_format(text: &[u8]) -> Option<Format> {
    let header = &text[..text.len().min(MAX_HEADER)];
    let is_error = |holds: bool, format| holds.then_some(format);
    match text {
        [b'E' | b'F', b'0' | b'1', b'0'..=b'9', _, _, b' ', ..] => Some(Format::Klog),
        [b'I' | b'W', b'0' | b'1', b'0'..=b'9', _, _, b' ', ..] => {
            let message = &text[memchr(b']', header)?..];
            is_error(message.starts_with(b"] \"Failed"), Format::KlogInfo)
        }
        _ if text.starts_with(b"time=") => {
            is_error(contains(header, " level=error") || contains(header, " level=fatal"), Format::Logrus)
        }
        // Newer releases of the log collector print Moby's wrapper around the container.
        _ if text.starts_with(br#"{"Id":"#) || text.starts_with(br#"{"Container":{"#) => {
            is_error(contains(text, r#""Status":"exited""#), Format::ExitedContainer)
        }
        [b'{', b'"', ..] => is_error(is_json_error(text), Format::Json),
        _ if text.starts_with(b"[WARNING]") => is_error(contains(text, " is DOWN"), Format::Plain),
        _ if ZAP_LEVELS.iter().any(|level| starts_ignoring_case(text, level)) => Some(Format::Zap),
        // Pasting turns zap's tabs into spaces.
        _ if header.trim_ascii_start().starts_with(b"ERROR  ") => Some(Format::Zap),
        _ if PLAIN_ERROR_STARTS.iter().any(|start| starts_ignoring_case(text, start)) => Some(Format::Plain),
        _ if ends_a_go_program(text) => Some(Format::Plain),
        _ if text.starts_with(b"Stopped ") || text.starts_with(b"Started ") => Some(Format::Service),
        _ => is_error(!is_continuation(text) && contains(header, ": Main process exited"), Format::Service),
    }
}

fn starts_ignoring_case(text: &[u8], start: &str) -> bool {
    text.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
}

/// Kubernetes' JSON format has no level. It gives an info entry a verbosity, `v`, and an error none.
fn is_json_error(text: &[u8]) -> bool {
    if let Some(key) = memmem::find(text, br#""level":""#) {
        let has_level = |level| starts_ignoring_case(&text[key + 9..], level);
        // etcd reports its failures as warnings.
        ["error", "fatal", "panic"].into_iter().any(has_level) || (has_level("warn") && contains(text, r#""error":""#))
    } else {
        let has_error = contains(text, r#""err":"#) || contains(text, r#""stderr":"#);
        has_error && (!contains(text, r#""v":"#) || contains(text, r#""msg":"Failed"#))
    }
}

/// An entry that reports an error. Its text is not redacted yet.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Entry<'a> {
    pub message: Cow<'a, str>,
    /// The error that goes with the message. It can have several lines, or none.
    pub error: Cow<'a, str>,
    /// The object that a controller was reconciling, the Pod that the kubelet was syncing, or the image that it was pulling.
    pub object: Option<ObjectRef>,
}

impl<'a> Entry<'a> {
    /// `text` has all the entry's lines, without their prefixes.
    pub fn parse(format: Format, text: &'a str) -> Self {
        match format {
            Format::Klog | Format::KlogInfo => Self::from_klog(text),
            Format::Zap => Self::from_zap(text),
            Format::Logrus => Self::from_keys(value_of(text, "msg").unwrap_or(text.into()), text),
            Format::Json => Self::from_json(text).unwrap_or_else(|| Self::plain(text)),
            Format::Plain | Format::Service | Format::ExitedContainer => Self::plain(text),
        }
    }

    fn plain(text: &'a str) -> Self {
        Self { message: text.into(), ..Self::default() }
    }

    fn from_klog(text: &'a str) -> Self {
        let body = text.split_once("] ").map_or(text, |(_, body)| body);
        if body.starts_with('"') {
            return Self::from_keys(unquote(body), body);
        }
        // The kubelet's volume manager has no keys. It puts the operation and the time of its retry before the error.
        match body.strip_prefix("Operation for ").and_then(|rest| rest.split_once(". Error: ")) {
            Some((_, error)) => {
                let pod = error.split_once(" pod \"").and_then(|(_, rest)| rest.split('"').next());
                Self { object: pod.map(|name| ObjectRef::new("", "Pod", "", name)), ..Self::plain(error) }
            }
            None => Self::plain(body),
        }
    }

    /// The fields are the level, the logger and the caller if there are any, the message, and any keys as JSON. Tabs separate them.
    fn from_zap(text: &'a str) -> Self {
        let (fields, keys) =
            text.find("\t{\"").or_else(|| text.find("  {\"")).map_or((text, ""), |tab| text.split_at(tab));
        let message =
            fields.trim_end().rsplit('\t').next().and_then(|last| last.rsplit("  ").next()).unwrap_or_default().into();
        Self { message, ..Self::from_json(keys).unwrap_or_default() }
    }

    fn from_keys(message: Cow<'a, str>, text: &'a str) -> Self {
        let error = ERROR_KEYS.iter().filter_map(|key| value_of(text, key)).find(|value| !value.is_empty());
        let kind = value_of(text, "controllerKind");
        let named = |kind: &str, key: &str| {
            let value = value_of(text, key)?;
            let (namespace, name) = value.split_once('/').unwrap_or(("", &value));
            Some(ObjectRef::new("", kind, namespace, name))
        };
        let image = || Some(ObjectRef::new("", "Image", "", &value_of(text, "image")?));
        let object = kind.and_then(|kind| named(&kind, &kind)).or_else(|| named("Pod", "pod")).or_else(image);
        Self { message, error: error.unwrap_or_default(), object }
    }

    fn from_json(text: &str) -> Option<Self> {
        let entry: Value = serde_json::from_str(text).ok()?;
        let first_of = |keys: &[&str]| {
            keys.iter()
                .filter_map(|key| entry[key].as_str())
                .find(|value| !value.is_empty())
                .unwrap_or_default()
                .to_owned()
        };
        let named = |kind: &str, key: &str| {
            let reference = entry.get(key).filter(|reference| reference.is_object())?;
            Some(ObjectRef::new("", kind, reference.text("namespace"), reference.text("name")))
        };
        let kind = entry.text("controllerKind");
        Some(Self {
            message: first_of(&["msg", "message"]).into(),
            error: first_of(&ERROR_KEYS).into(),
            object: named(kind, kind).or_else(|| named("Pod", "pod")),
        })
    }
}

/// The value of `key="..."`, or of klog's `key=<` with the indented lines after it.
fn value_of<'a>(text: &'a str, key: &str) -> Option<Cow<'a, str>> {
    let starts = memmem::find_iter(text.as_bytes(), key.as_bytes()).filter(|start| text[..*start].ends_with(' '));
    starts.filter_map(|start| text[start + key.len()..].strip_prefix('=')).find_map(|value| {
        if let Some(lines) = value.strip_prefix("<\n") {
            return Some(lines.split("\n >").next().unwrap_or_default().into());
        }
        value.starts_with('"').then(|| unquote(value))
    })
}

/// The Go string literal at the start of the text. Most are valid JSON too; one that is not keeps its escapes.
fn unquote(text: &str) -> Cow<'_, str> {
    match serde_json::Deserializer::from_str(text).into_iter::<String>().next() {
        Some(Ok(value)) => value.into(),
        _ => text[1..].split("\" ").next().unwrap_or_default().into(),
    }
}
