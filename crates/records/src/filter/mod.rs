//! The spec's `filter`: an SQL condition with SQL's logic of true, false and unknown.
//!
//! All checking is done when it is compiled, so evaluating it cannot fail.

mod compile;
mod expr;
mod functions;
mod like;
mod literal;
mod operand;
mod parse;
mod prune;

use std::sync::Arc;

use icesync_api::{Fault, Result};
use icesync_lake::{Prune, Value};

use crate::columns::Resolver;

pub struct Filter(expr::Expr);

impl Filter {
    pub fn compile(sql: &str, resolver: &mut Resolver) -> Result<Self> {
        compile::Compiler::new(resolver).condition(&parse::parse(sql)?).map(Self)
    }

    pub fn keeps(&self, row: &[Value]) -> bool {
        self.0.truth(row) == Some(true)
    }

    pub fn into_prune(self: Arc<Self>) -> Prune {
        Arc::new(move |bounds| prune::outcomes(&self.0, bounds).yes)
    }
}

fn refused(why: impl std::fmt::Display) -> Fault {
    crate::invalid(format!("`filter` {why}"))
}
