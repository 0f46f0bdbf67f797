//! From a syntax tree to a checked condition.

use std::cmp::Ordering;

use icesync_api::{Fault, Result};
use icesync_lake::{Kind, Value};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator as Op, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    InTarget, Subscript, UnaryOperator,
};

use super::{
    expr::{Accepts, Expr},
    functions::{self, Function},
    like::Pattern,
    literal::Literal,
    operand::{Operand, cast_kind, unify},
    parse::too_deep,
    refused,
};
use crate::{columns::Resolver, limits::FILTER_DEPTH, order::compare};

pub struct Compiler<'a, 'b> {
    resolver: &'a mut Resolver<'b>,
    depth: usize,
}

impl<'a, 'b> Compiler<'a, 'b> {
    pub fn new(resolver: &'a mut Resolver<'b>) -> Self {
        Self { resolver, depth: 0 }
    }

    pub fn condition(&mut self, sql: &Sql) -> Result<Expr> {
        self.operand(sql)?.into_kind(&Kind::Bool)
    }

    fn operand<'s>(&mut self, sql: &'s Sql) -> Result<Operand<'s>> {
        if self.depth > FILTER_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let operand = self.value(sql);
        self.depth -= 1;
        operand
    }

    fn operands<'s>(&mut self, all: impl IntoIterator<Item = &'s Sql>) -> Result<Vec<Operand<'s>>> {
        all.into_iter().map(|sql| self.operand(sql)).collect()
    }

    /// Operands that are compared with each other.
    fn alike<const N: usize>(&mut self, all: [&Sql; N]) -> Result<Box<[Expr; N]>> {
        let (exprs, _) = unify(self.operands(all)?)?;
        exprs.try_into().map_err(|_| unsupported(all[0]))
    }

    fn value<'s>(&mut self, sql: &'s Sql) -> Result<Operand<'s>> {
        let (expr, kind) = match sql {
            Sql::Nested(inner) => return self.operand(inner),
            Sql::Value(value) => return literal(&value.value).map(Operand::Literal).ok_or_else(|| unsupported(sql)),
            Sql::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let Operand::Literal(Literal::Number(digits)) = self.operand(expr)? else {
                    return Err(unsupported(sql));
                };
                return Ok(Operand::Literal(Literal::Number(format!("{sign}{digits}"))));
            }
            Sql::Identifier(name) => self.column(std::slice::from_ref(name))?,
            Sql::CompoundIdentifier(path) => self.column(path)?,
            Sql::CompoundFieldAccess { root, access_chain } => self.map_entry(sql, root, access_chain)?,
            Sql::TypedString(typed) => {
                let value = literal(&typed.value.value).ok_or_else(|| unsupported(sql))?;
                cast(sql, Operand::Literal(value), &typed.data_type)?
            }
            Sql::Cast { expr, data_type, format: None, .. } => cast(sql, self.operand(expr)?, data_type)?,
            Sql::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                Function::Trim.call(sql, self.operands([&**expr])?)?
            }
            Sql::Function(call) => self.function(sql, call)?,
            _ => (self.predicate(sql)?, Kind::Bool),
        };
        Ok(Operand::Typed { sql, expr, kind })
    }

    fn predicate(&mut self, sql: &Sql) -> Result<Expr> {
        let (expr, negated) = match sql {
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => (self.condition(expr)?, true),
            Sql::BinaryOp { op: Op::And, .. } => (Expr::And(self.chain(sql, &Op::And)?), false),
            Sql::BinaryOp { op: Op::Or, .. } => (Expr::Or(self.chain(sql, &Op::Or)?), false),
            Sql::IsDistinctFrom(left, right)
            | Sql::IsNotDistinctFrom(left, right)
            | Sql::BinaryOp { left, op: Op::Spaceship, right } => {
                (Expr::Distinct(self.alike([left, right])?), !matches!(sql, Sql::IsDistinctFrom(..)))
            }
            Sql::BinaryOp { left, op, right } => {
                let Some(accepts) = comparison(op) else {
                    // `now() - interval '1' day` is better refused for its clock than for its minus.
                    self.operand(left)?;
                    return Err(unsupported_as(&format!("the operator `{op}`")));
                };
                (Expr::Compare(self.alike([left, right])?, accepts), false)
            }
            Sql::IsNull(subject) | Sql::IsNotNull(subject) | Sql::IsUnknown(subject) | Sql::IsNotUnknown(subject) => {
                let negated = matches!(sql, Sql::IsNotNull(_) | Sql::IsNotUnknown(_));
                (Expr::IsNull(Box::new(self.operand(subject)?.into_own_kind()?)), negated)
            }
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) | Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                let truth = matches!(sql, Sql::IsTrue(_) | Sql::IsNotTrue(_));
                let negated = matches!(sql, Sql::IsNotTrue(_) | Sql::IsNotFalse(_));
                (Expr::Is(Box::new(self.condition(inner)?), truth), negated)
            }
            Sql::Between { expr, negated, low, high } => (Expr::Between(self.alike([expr, low, high])?), *negated),
            Sql::In { expr, target: InTarget::List(items), negated, .. } => (self.list(expr, items)?, *negated),
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_deref().map(quoted).transpose()?;
                let pattern = Pattern::new(quoted(pattern)?, escape, matches!(sql, Sql::ILike { .. }))?;
                (Expr::Like(Box::new(self.operand(expr)?.into_kind(&Kind::Text)?), pattern), *negated)
            }
            _ => return Err(unsupported(sql)),
        };
        Ok(if negated { Expr::Not(Box::new(expr)) } else { expr })
    }

    /// The parts of `a AND b AND c`, without recursion down its left side.
    fn chain(&mut self, mut sql: &Sql, joiner: &Op) -> Result<Vec<Expr>> {
        let mut parts = Vec::new();
        while let Sql::BinaryOp { left, op, right } = sql
            && op == joiner
        {
            parts.push(&**right);
            sql = left;
        }
        parts.push(sql);
        parts.into_iter().rev().map(|part| self.condition(part)).collect()
    }

    fn list(&mut self, subject: &Sql, items: &[Sql]) -> Result<Expr> {
        let operands = self.operands([subject].into_iter().chain(items))?;
        // Only literals are sorted: they are of one type, and so in one order.
        let are_literals: Vec<_> = operands[1..].iter().map(|item| matches!(item, Operand::Literal(_))).collect();
        let (mut exprs, _) = unify(operands)?;
        let subject = Box::new(exprs.remove(0));
        let (mut sorted, mut others) = (Vec::new(), Vec::new());
        for (item, is_literal) in exprs.into_iter().zip(are_literals) {
            match item {
                Expr::Constant(value) if is_literal && value != Value::Null => sorted.push(value),
                other => others.push(other),
            }
        }
        sorted.sort_by(|a, b| compare(a, b).unwrap_or(Ordering::Equal));
        Ok(Expr::In { subject, sorted, others })
    }

    fn column(&mut self, path: &[Ident]) -> Result<(Expr, Kind)> {
        let name = path.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        let is_quoted = path.iter().any(|part| part.quote_style.is_some());
        let read = if is_quoted { Resolver::read } else { Resolver::read_any_case };
        match read(self.resolver, &name, "filter") {
            Ok((slot, kind)) => Ok((Expr::Column(slot), kind)),
            Err(fault) if is_quoted => {
                Err(Fault::stalled(fault.reason(), format!("{fault}. If you meant a string, use single quotes")))
            }
            Err(fault) => Err(fault),
        }
    }

    /// `labels['team']` or `source.labels['team']`.
    fn map_entry(&mut self, sql: &Sql, root: &Sql, chain: &[AccessExpr]) -> Result<(Expr, Kind)> {
        let Some((AccessExpr::Subscript(Subscript::Index { index }), fields)) = chain.split_last() else {
            return Err(unsupported(sql));
        };
        let fields = fields.iter().map(|field| if let AccessExpr::Dot(name) = field { Some(name) } else { None });
        let name = |part: Option<&Sql>| if let Some(Sql::Identifier(name)) = part { Some(name.clone()) } else { None };
        let path: Option<Vec<_>> = [Some(root)].into_iter().chain(fields).map(name).collect();
        let (expr, kind) = self.column(&path.ok_or_else(|| unsupported(sql))?)?;
        Function::ElementAt.call(sql, vec![Operand::Typed { sql: root, expr, kind }, self.operand(index)?])
    }

    fn function(&mut self, sql: &Sql, call: &ast::Function) -> Result<(Expr, Kind)> {
        let name = call.name.to_string().to_lowercase();
        if name.starts_with("current_") || name.starts_with("localtime") || CLOCKS.contains(&name.as_str()) {
            return Err(refused(format!(
                "uses `{name}`, whose value changes while the table does not; \
                 compare with a fixed value, or keep a column for this in the table"
            )));
        }
        let Some(function) = Function::named(&name) else {
            return Err(refused(format!("calls `{name:.60}`, which is not supported; there are {}", functions::NAMES)));
        };
        let is_plain = call.over.is_none() && call.filter.is_none() && call.within_group.is_empty();
        let arguments = match &call.args {
            FunctionArguments::List(list)
                if is_plain && list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
            {
                list.args.iter().map(|argument| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => self.operand(argument),
                    _ => Err(unsupported(sql)),
                })
            }
            _ => return Err(unsupported(sql)),
        };
        function.call(sql, arguments.collect::<Result<_>>()?)
    }
}

const CLOCKS: [&str; 8] = ["now", "today", "curdate", "getdate", "sysdate", "unix_timestamp", "rand", "random"];

fn cast(sql: &Sql, operand: Operand, to: &ast::DataType) -> Result<(Expr, Kind)> {
    match (cast_kind(to), operand) {
        (Some(Kind::Date), operand) => Function::Date.call(sql, vec![operand]),
        (Some(kind), literal @ Operand::Literal(_)) => Ok((literal.into_kind(&kind)?, kind)),
        _ => Err(unsupported(sql)),
    }
}

fn comparison(op: &Op) -> Option<Accepts> {
    Some(match op {
        Op::Eq => Ordering::is_eq,
        Op::NotEq => Ordering::is_ne,
        Op::Lt => Ordering::is_lt,
        Op::LtEq => Ordering::is_le,
        Op::Gt => Ordering::is_gt,
        Op::GtEq => Ordering::is_ge,
        _ => return None,
    })
}

fn literal(value: &ast::Value) -> Option<Literal> {
    Some(match value {
        ast::Value::Null => Literal::Null,
        ast::Value::Boolean(truth) => Literal::Bool(*truth),
        ast::Value::Number(digits, _) => Literal::Number(digits.clone()),
        ast::Value::SingleQuotedString(text) => Literal::Text(text.clone()),
        ast::Value::HexStringLiteral(digits) => Literal::Hex(digits.clone()),
        _ => return None,
    })
}

fn quoted(sql: &Sql) -> Result<&str> {
    match sql {
        Sql::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Ok(text),
        _ => Err(refused(format!("has `{:.80}` in a LIKE, which takes only text in single quotes", sql.to_string()))),
    }
}

fn unsupported(sql: &Sql) -> Fault {
    unsupported_as(&format!("`{:.80}`", sql.to_string()))
}

fn unsupported_as(what: &str) -> Fault {
    refused(format!(
        "uses {what}, which is not supported; use comparisons, IN, BETWEEN, LIKE, IS, AND, OR and NOT, \
         or keep a column for this in the table"
    ))
}
