//! The types in a filter: what compares with what, and what functions take.

use icesync_api::Result;
use icesync_lake::Kind;
use sqlparser::ast::{DataType, Expr as Sql};

use super::{expr::Expr, functions::Function, literal::Literal, refused};
use crate::columns::{is_primitive, type_name};

pub enum Operand<'s> {
    Literal(Literal),
    Typed { sql: &'s Sql, expr: Expr, kind: Kind },
}

impl Operand<'_> {
    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Literal(literal) => literal.own_kind(),
            Self::Typed { kind, .. } => Some(kind.clone()),
        }
    }

    pub fn into_own_kind(self) -> Result<Expr> {
        match self {
            Self::Literal(literal) => literal.to_value(&literal.own_kind().unwrap_or(Kind::Bool)).map(Expr::Constant),
            Self::Typed { expr, .. } => Ok(expr),
        }
    }

    /// As a value that compares with those of type `wanted`.
    pub fn into_kind(self, wanted: &Kind) -> Result<Expr> {
        let (sql, kind) = match self {
            Self::Literal(literal) => return literal.to_value(wanted).map(Expr::Constant),
            Self::Typed { expr, kind, .. } if is_primitive(&kind) && family(&kind) == family(wanted) => {
                return Ok(expr);
            }
            Self::Typed { sql, kind, .. } => (sql.to_string(), kind),
        };
        let cure = match (&kind, wanted) {
            (Kind::List(_), _) => format!("look inside it with array_contains({sql:.80}, ...)"),
            (Kind::Map(..), _) => format!("look inside it with {sql:.80}['key']"),
            (Kind::Struct(_), _) => "name one of its fields".into(),
            (_, Kind::Bool) => "compare it with something".into(),
            _ => format!("a value of type {} is needed there", type_name(wanted)),
        };
        Err(refused(format!("cannot use `{sql:.80}`, whose type is {}, as it does; {cure}", type_name(&kind))))
    }
}

fn family(kind: &Kind) -> &Kind {
    match kind {
        Kind::Int | Kind::Float | Kind::Double | Kind::Decimal { .. } => &Kind::Int,
        Kind::Date | Kind::Timestamp { .. } => &Kind::Date,
        other => other,
    }
}

/// Gives operands that are compared with each other the type of the first that is not a literal.
pub fn unify(operands: Vec<Operand>) -> Result<(Vec<Expr>, Kind)> {
    let typed = operands.iter().filter(|operand| matches!(operand, Operand::Typed { .. }));
    let kind = typed.chain(&operands).find_map(Operand::kind).unwrap_or(Kind::Bool);
    Ok((operands.into_iter().map(|operand| operand.into_kind(&kind)).collect::<Result<_>>()?, kind))
}

/// The type that a literal gets from `DATE '...'` or a cast.
pub fn cast_kind(data_type: &DataType) -> Option<Kind> {
    let name = data_type.to_string().to_lowercase();
    Some(match name.split([' ', '(']).next()? {
        "boolean" | "bool" => Kind::Bool,
        "int" | "integer" | "bigint" | "long" => Kind::Int,
        "real" | "float" => Kind::Float,
        "double" => Kind::Double,
        "decimal" | "numeric" => Kind::Decimal { scale: 0 },
        "date" => Kind::Date,
        "time" => Kind::Time,
        "timestamp" | "timestamptz" | "timestamp_ntz" | "datetime" => Kind::Timestamp { zoned: true },
        "string" | "varchar" | "text" => Kind::Text,
        "uuid" => Kind::Uuid,
        _ => return None,
    })
}

impl Function {
    /// Checks a call, and gives the type of its result.
    pub fn call(self, sql: &Sql, arguments: Vec<Operand>) -> Result<(Expr, Kind)> {
        // `None` is a list or a map, which is taken as it is.
        let (wanted, result) = match (self, arguments.first().and_then(Operand::kind)) {
            (Self::Coalesce, _) => return unify(arguments).map(|(exprs, kind)| (Expr::Call(self, exprs), kind)),
            (Self::Lower | Self::Upper | Self::Trim, _) => (vec![Some(Kind::Text)], Kind::Text),
            (Self::Length, _) => (vec![Some(Kind::Text)], Kind::Int),
            (Self::StartsWith | Self::EndsWith, _) => (vec![Some(Kind::Text); 2], Kind::Bool),
            (Self::Date, _) => (vec![Some(Kind::Date)], Kind::Date),
            (Self::Cardinality, Some(Kind::List(_) | Kind::Map(..))) => (vec![None], Kind::Int),
            (Self::ArrayContains, Some(Kind::List(item))) => (vec![None, Some(*item)], Kind::Bool),
            (Self::ElementAt, Some(Kind::Map(key, value))) => (vec![None, Some(*key)], *value),
            _ => (Vec::new(), Kind::Bool),
        };
        if wanted.is_empty() || wanted.len() != arguments.len() {
            return Err(refused(format!("has `{:.80}`, which takes {}", sql.to_string(), self.usage())));
        }
        let convert = |(argument, kind): (Operand, Option<Kind>)| match kind {
            Some(kind) => argument.into_kind(&kind),
            None => argument.into_own_kind(),
        };
        let arguments: Vec<_> = arguments.into_iter().zip(wanted).map(convert).collect::<Result<_>>()?;
        let is_constant = arguments.iter().all(|argument| matches!(argument, Expr::Constant(_)));
        let call = Expr::Call(self, arguments);
        Ok((if is_constant { Expr::Constant(call.value(&[]).into_owned()) } else { call }, result))
    }
}
