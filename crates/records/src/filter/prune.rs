//! What a condition can come to for the rows within a file's bounds.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use icesync_lake::{Bounds, Value};

use super::expr::Expr;
use crate::order::compare;

/// Each is false only where no row can give that outcome. Unknown keeps no row, so it is not tracked.
#[derive(Clone, Copy)]
pub struct Outcomes {
    pub yes: bool,
    no: bool,
}

const EITHER: Outcomes = Outcomes { yes: true, no: true };

impl Outcomes {
    fn not(self) -> Self {
        Self { yes: self.no, no: self.yes }
    }

    fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self { yes: true, no: false }, |a, b| Self { yes: a.yes && b.yes, no: a.no || b.no })
    }

    fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::all(parts.into_iter().map(Self::not)).not()
    }
}

pub fn outcomes(expr: &Expr, bounds: &[Bounds]) -> Outcomes {
    let of_column = |expr: &Expr| if let Expr::Column(slot) = expr { bounds.get(*slot) } else { None };
    let comparing = |left: &Expr, right: &Expr, accepts: fn(Ordering) -> bool| match (left, right) {
        (column, Expr::Constant(value)) => against(of_column(column), value, accepts),
        (Expr::Constant(value), column) => against(of_column(column), value, |order| accepts(order.reverse())),
        _ => EITHER,
    };
    match expr {
        Expr::Constant(value) => Outcomes { yes: *value == Value::Bool(true), no: *value == Value::Bool(false) },
        Expr::Column(_) => against(of_column(expr), &Value::Bool(true), Ordering::is_eq),
        Expr::Compare(sides, accepts) => comparing(&sides[0], &sides[1], *accepts),
        Expr::Between(parts) => Outcomes::all([
            comparing(&parts[0], &parts[1], Ordering::is_ge),
            comparing(&parts[0], &parts[2], Ordering::is_le),
        ]),
        Expr::In { subject, sorted, others } => {
            let constants = sorted.iter().map(|value| against(of_column(subject), value, Ordering::is_eq));
            Outcomes::any(constants.chain(others.iter().map(|other| comparing(subject, other, Ordering::is_eq))))
        }
        Expr::IsNull(subject) => of_column(subject).map_or(EITHER, |bounds| Outcomes {
            yes: bounds.has_null != Some(false),
            no: bounds.all_null != Some(true),
        }),
        Expr::Is(condition, truth) => {
            let inner = outcomes(condition, bounds);
            Outcomes { yes: if *truth { inner.yes } else { inner.no }, no: true }
        }
        Expr::Not(condition) => outcomes(condition, bounds).not(),
        Expr::And(parts) => Outcomes::all(parts.iter().map(|part| outcomes(part, bounds))),
        Expr::Or(parts) => Outcomes::any(parts.iter().map(|part| outcomes(part, bounds))),
        Expr::Call(..) | Expr::Distinct(_) | Expr::Like(..) => EITHER,
    }
}

/// Of comparing a column with a constant. NULL and NaN, which bounds leave out, compare as unknown.
fn against(bounds: Option<&Bounds>, value: &Value, accepts: impl Fn(Ordering) -> bool) -> Outcomes {
    let Some(bounds) = bounds else { return EITHER };
    if bounds.all_null == Some(true) || *value == Value::Null {
        return Outcomes { yes: false, no: false };
    }
    let order = |bound: &Option<Value>| bound.as_ref().and_then(|bound| compare(bound, value));
    let possible = order(&bounds.lower).unwrap_or(Less)..=order(&bounds.upper).unwrap_or(Greater);
    // Bounds that cross are a writer's fault, and say nothing.
    let can = |truth| {
        possible.is_empty()
            || [Less, Equal, Greater].iter().any(|order| possible.contains(order) && accepts(*order) == truth)
    };
    Outcomes { yes: can(true), no: can(false) }
}
