//! One thing that is known about a failure, as typed values.

use jiff::{SignedDuration, Timestamp};

use crate::api::{LogRef, ObjectRef};
use crate::facts::logs::Exit;
use crate::facts::{Condition, Crash, ImageName, Pressure, Selector};
use crate::rules::{Finding, RuleSet};

#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    pub fact: Fact,
    pub role: Role,
    /// The object that it is about, or else the Pod or the Node that logged it.
    pub object: Option<ObjectRef>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub count: usize,
    pub source: Option<LogRef>,
    /// The objects from a root to this one.
    pub path: Vec<ObjectRef>,
    /// It was reached through an object that is in order, so what was waited for may not depend on it.
    pub is_off_the_path: bool,
    /// It says less than others of its role, because its object waits for its turn or is at work, or its call only ran out of time.
    pub only_follows: bool,
    pub is_in_green_runs: bool,
}

/// How much an item says about the reason. The one that says most comes first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Role {
    /// The test or the command failed on this very error.
    Stated,
    /// Something that has to run was stopped or paused. Whatever else is wrong follows from that.
    Stop,
    /// It says what is wrong with an object.
    Explanation,
    /// An error that names no object, and that the process which runs one keeps logging.
    OfItsProcess,
    /// An object waits, and does not say for what.
    Waiting,
    /// A call timed out or was not answered, which any fault at the other end brings about.
    FailedCall,
    /// An error that names no object and was logged once, or that its controller no longer logs.
    Isolated,
    /// An error that healthy runs have too.
    Usual,
    /// It is no fault, and helps to find one.
    Context,
}

impl Role {
    pub fn explains(self) -> bool {
        self <= Self::OfItsProcess
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    Unready(Condition),
    /// Its controller has never written to it.
    NoStatus,
    /// Its controller has not seen its latest spec.
    Behind,
    Deleting {
        finalizers: Vec<String>,
        detail: String,
    },
    Paused {
        by: String,
    },
    /// The selector is `None` if only its effect is known.
    SelectsNothing(Option<Selector>),
    CannotPull {
        image: ImageName,
        error: String,
    },
    /// A container of a Pod, by the Pod's status.
    Crash(Crash),
    Exit {
        exit: Exit,
        error: String,
    },
    /// An error in a log, an Event or a failure's message.
    Error(String),
    /// A cluster's API server does not answer, with this error.
    Unreachable(String),
    HoldsLease {
        lease: ObjectRef,
        has_expired: bool,
    },
    /// It changed while the test waited for it to stay. `writer` names its last field manager and that one's fields.
    Changed {
        writer: Option<String>,
    },
    /// Tasks on the host waited for this resource for this percentage of the time.
    Starved {
        resource: &'static str,
        share: u8,
    },
}

impl Fact {
    /// The words of another program that say what went wrong.
    pub fn error(&self) -> Option<&str> {
        let error = match self {
            Self::Unready(Condition { message: error, .. })
            | Self::CannotPull { error, .. }
            | Self::Exit { error, .. }
            | Self::Error(error)
            | Self::Unreachable(error) => error,
            Self::Crash(crash) => crash.last_error.as_ref()?,
            _ => return None,
        };
        Some(error.as_str()).filter(|error| !error.is_empty())
    }

    pub(super) fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Unready(Condition { reason, message, .. }) => vec![reason, message],
            Self::Deleting { detail: text, .. }
            | Self::CannotPull { error: text, .. }
            | Self::Exit { error: text, .. }
            | Self::Error(text)
            | Self::Unreachable(text) => vec![text],
            Self::Crash(Crash { last_error: text, .. }) | Self::Changed { writer: text } => text.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

impl Evidence {
    pub fn new(fact: Fact, role: Role, object: Option<ObjectRef>) -> Self {
        let (first, last, source) = (None, None, None);
        Self {
            fact,
            role,
            object,
            first,
            last,
            count: 1,
            source,
            path: Vec::new(),
            is_off_the_path: false,
            only_follows: false,
            is_in_green_runs: false,
        }
    }

    /// Whether it is the line that the finding rests on, or points to the same cause.
    pub fn supports(&self, finding: &Finding, rules: &RuleSet) -> bool {
        let is_its_line = self.source.is_some() && finding.chain.first().is_some_and(|link| link.log == self.source);
        let matches = || rules.scanner().scan_message(self.fact.error().unwrap_or_default());
        is_its_line || matches().iter().any(|found| found.cause() == Some(&finding.cause))
    }

    pub fn lasted(&self) -> SignedDuration {
        self.first.zip(self.last).map_or(SignedDuration::ZERO, |(first, last)| last.duration_since(first))
    }
}

impl From<Pressure> for Vec<Evidence> {
    fn from(pressure: Pressure) -> Self {
        let starved = |(resource, share)| Evidence::new(Fact::Starved { resource, share }, Role::Context, None);
        pressure.shortages().map(starved).collect()
    }
}
