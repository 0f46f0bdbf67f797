//! A checked condition, and its value for a row.

use std::{borrow::Cow, cmp::Ordering};

use icesync_lake::Value;

use super::{functions::Function, like::Pattern};
use crate::order::{compare, is_unordered};

/// Which orders of its two sides make a comparison true.
pub type Accepts = fn(Ordering) -> bool;

pub enum Expr {
    Column(usize),
    Constant(Value),
    Call(Function, Vec<Expr>),
    Compare(Box<[Expr; 2]>, Accepts),
    Distinct(Box<[Expr; 2]>),
    /// The subject, then its two ends.
    Between(Box<[Expr; 3]>),
    /// `sorted` has the literals that are not NULL, and `others` the rest of the list.
    In {
        subject: Box<Expr>,
        sorted: Vec<Value>,
        others: Vec<Expr>,
    },
    Like(Box<Expr>, Pattern),
    IsNull(Box<Expr>),
    Is(Box<Expr>, bool),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
}

impl Expr {
    pub fn value<'a>(&'a self, row: &'a [Value]) -> Cow<'a, Value> {
        match self {
            Self::Column(slot) => Cow::Borrowed(&row[*slot]),
            Self::Constant(value) => Cow::Borrowed(value),
            Self::Call(function, arguments) => function.apply(arguments.iter().map(|argument| argument.value(row))),
            condition => Cow::Owned(condition.truth(row).map_or(Value::Null, Value::Bool)),
        }
    }

    /// `None` is SQL's unknown.
    pub fn truth(&self, row: &[Value]) -> Option<bool> {
        match self {
            Self::Column(_) | Self::Constant(_) | Self::Call(..) => match *self.value(row) {
                Value::Bool(truth) => Some(truth),
                _ => None,
            },
            Self::Compare(sides, accepts) => compare(&sides[0].value(row), &sides[1].value(row)).map(accepts),
            Self::Distinct(sides) => {
                let (a, b) = (sides[0].value(row), sides[1].value(row));
                let same_nothing = is_unordered(&a) && is_unordered(&b) && (*a == Value::Null) == (*b == Value::Null);
                Some(compare(&a, &b).map_or(!same_nothing, Ordering::is_ne))
            }
            Self::Between(parts) => {
                let [subject, low, high] = parts.each_ref().map(|part| part.value(row));
                let ends =
                    [compare(&subject, &low).map(Ordering::is_ge), compare(&subject, &high).map(Ordering::is_le)];
                decide(ends, false)
            }
            Self::In { subject, sorted, others } => {
                let subject = Some(subject.value(row)).filter(|subject| !is_unordered(subject))?;
                let found = sorted.binary_search_by(|item| compare(item, &subject).unwrap_or(Ordering::Less)).is_ok();
                let others = others.iter().map(|other| compare(&subject, &other.value(row)).map(Ordering::is_eq));
                decide([Some(found)].into_iter().chain(others), true)
            }
            Self::Like(subject, pattern) => match &*subject.value(row) {
                Value::Text(text) => Some(pattern.matches(text)),
                _ => None,
            },
            Self::IsNull(subject) => Some(matches!(*subject.value(row), Value::Null)),
            Self::Is(condition, truth) => Some(condition.truth(row) == Some(*truth)),
            Self::Not(condition) => condition.truth(row).map(|truth| !truth),
            Self::And(parts) => decide(parts.iter().map(|part| part.truth(row)), false),
            Self::Or(parts) => decide(parts.iter().map(|part| part.truth(row)), true),
        }
    }
}

/// OR if `decisive` is true, and AND if it is false.
pub fn decide(truths: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}
